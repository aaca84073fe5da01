# @package _global_
method:
  about: "FedAvg that gives more weight to clients with a higher loss"
  name: qfedavg
  title: q-FedAvg
  strategy: strategies.qfedavg:QFedAvg
  client: clients.qfedavg:QFedAvgClient
