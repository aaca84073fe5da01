# @package _global_
method:
  about: "federated averaging"
  name: fedavg
  trains_privately: true
  title: FedAvg
  baseline_for: global models
  strategy: strategies.fedavg:FedAvg
  client: clients.fedavg:FedAvgClient
  claims: experiments.claims.fedavg
