# @package _global_
method:
  about: "federated averaging"
  name: fedavg
  title: FedAvg
  baseline_for: global models
  strategy: strategies.fedavg:FedAvg
  client: clients.fedavg:FedAvgClient
  claims: experiments.claims.fedavg
