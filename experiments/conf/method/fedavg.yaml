# @package _global_
method:
  about: "federated averaging"
  name: fedavg
  strategy: strategies.fedavg:FedAvg
  client: clients.fedavg:FedAvgClient
