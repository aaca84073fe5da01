# @package _global_
method:
  about: "FedAvg with Yogi on the server"
  name: fedyogi
  trains_privately: true
  title: FedYogi
  strategy: strategies.fedyogi:FedYogi
  client: clients.fedavg:FedAvgClient
