# @package _global_
method:
  about: "a shared body under a fixed random head, then fine-tuning"
  name: fedbabu
  title: FedBABU
  strategy: strategies.fedbabu:FedBabu
  client: clients.fedbabu:FedBabuClient
