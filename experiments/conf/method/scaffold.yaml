# @package _global_
method:
  about: "FedAvg with control variates against client drift"
  name: scaffold
  title: SCAFFOLD
  strategy: strategies.scaffold:Scaffold
  client: clients.scaffold:ScaffoldClient
  claims: experiments.claims.scaffold
