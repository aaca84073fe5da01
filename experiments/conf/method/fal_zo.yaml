# @package _global_
defaults:
  - override /model: linear

method:
  about: "adversarial learning from loss queries alone, with no backward pass"
  name: fal_zo
  title: FAL (zeroth order)
  strategy: strategies.fal_zo:FALZerothOrder
  client: clients.fal_zo:FALZerothOrderClient
  claims: experiments.claims.fal_zo

attack:
  eps: auto
