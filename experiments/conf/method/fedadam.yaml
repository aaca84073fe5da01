# @package _global_
method:
  about: "FedAvg with Adam on the server"
  name: fedadam
  trains_privately: true
  title: FedAdam
  strategy: strategies.fedadam:FedAdam
  client: clients.fedavg:FedAvgClient
