# @package _global_
method:
  about: "federated adversarial learning with FGSM or PGD"
  name: fal
  strategy: strategies.fal:FAL
  client: clients.fal:FALClient

attack:
  eps: 0.1
