# @package _global_
method:
  about: "FedAvg without the bias of unequal numbers of local steps"
  name: fednova
  trains_privately: true
  title: FedNova
  strategy: strategies.fednova:FedNova
  client: clients.fednova:FedNovaClient
  claims: experiments.claims.fednova
