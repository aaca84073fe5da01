# @package _global_
method:
  about: "FedAvg with control variates against client drift"
  name: scaffold
  trains_privately: true
  title: SCAFFOLD
  strategy: strategies.scaffold:Scaffold
  client: clients.scaffold:ScaffoldClient
  claims: experiments.claims.scaffold
