# @package _global_
method:
  about: "FedAvg with a linear and a proximal term against client drift"
  name: feddyn
  trains_privately: true
  title: FedDyn
  strategy: strategies.feddyn:FedDyn
  client: clients.feddyn:FedDynClient
  claims: experiments.claims.feddyn
