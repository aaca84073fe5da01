# @package _global_
method:
  about: "FedAvg with momentum on the server"
  name: fedavgm
  trains_privately: true
  title: FedAvgM
  strategy: strategies.fedavgm:FedAvgM
  client: clients.fedavg:FedAvgClient
