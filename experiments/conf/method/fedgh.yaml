# @package _global_
defaults:
  - override /model: mixed

method:
  about: "the server trains one head on the clients' class means"
  name: fedgh
  title: FedGH
  strategy: strategies.fedgh:FedGh
  client: clients.fedgh:FedGhClient
