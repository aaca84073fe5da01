# @package _global_
method:
  about: "a global model that is trained to adapt in one step"
  name: per_fedavg
  title: Per-FedAvg
  strategy: strategies.fedavg:FedAvg
  client: clients.per_fedavg:PerFedAvgClient
