# @package _global_
method:
  about: "adversarial learning on the Moreau envelope"
  name: fal_moreau
  title: FAL (Moreau)
  strategy: strategies.fal_moreau:FALMoreau
  client: clients.fal_moreau:FALMoreauClient
  claims: experiments.claims.fal_moreau

attack:
  eps: auto
