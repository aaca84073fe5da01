# @package _global_
method:
  about: "a shared body, and a head for each client"
  name: fedrep
  strategy: strategies.fedrep:FedRep
  client: clients.fedrep:FedRepClient
