# @package _global_
method:
  about: "FedAvg with control variates against client drift"
  name: scaffold
  strategy: strategies.scaffold:Scaffold
  client: clients.scaffold:ScaffoldClient
