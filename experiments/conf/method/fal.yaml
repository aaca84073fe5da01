# @package _global_
method:
  about: "federated adversarial learning with FGSM or PGD"
  name: fal
  trains_privately: true
  title: FAL
  strategy: strategies.fal:FAL
  client: clients.fal:FALClient
  claims: experiments.claims.fal

attack:
  eps: auto
