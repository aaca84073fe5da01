# @package _global_
method:
  about: "FedAvg, with a learnt mixture of the global and the own top layer"
  name: fedala
  title: FedALA
  strategy: strategies.fedavg:FedAvg
  client: clients.fedala:FedAlaClient
