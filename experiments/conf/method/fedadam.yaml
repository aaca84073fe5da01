# @package _global_
method:
  about: "FedAvg with Adam on the server"
  name: fedadam
  title: FedAdam
  strategy: strategies.fedadam:FedAdam
  client: clients.fedavg:FedAvgClient
