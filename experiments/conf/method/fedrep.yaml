# @package _global_
method:
  about: "a shared body, and a head for each client"
  name: fedrep
  title: FedRep
  strategy: strategies.fedrep:FedRep
  client: clients.fedrep:FedRepClient
