# @package _global_
defaults:
  - override /model: mixed

method:
  about: "FedProto with prototypes that the server trains apart"
  name: fedtgp
  title: FedTGP
  strategy: strategies.fedtgp:FedTgp
  client: clients.fedtgp:FedTgpClient

train:  # the authors', since the strong pull diverges at the usual rate
  lr: 0.01
  batch_size: 10
