# @package _global_
method:
  about: "FedAvg, and a personal model that is pulled towards the global one"
  name: ditto
  title: Ditto
  strategy: strategies.fedavg:FedAvg
  client: clients.ditto:DittoClient
