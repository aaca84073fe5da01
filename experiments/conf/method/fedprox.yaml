# @package _global_
method:
  about: "FedAvg with a pull towards the global weights"
  name: fedprox
  trains_privately: true
  title: FedProx
  strategy: strategies.fedavg:FedAvg
  client: clients.fedprox:FedProxClient
