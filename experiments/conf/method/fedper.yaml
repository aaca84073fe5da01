# @package _global_
method:
  about: "a shared body and a private head, trained together"
  name: fedper
  trains_privately: true
  title: FedPer
  strategy: strategies.fedrep:FedRep
  client: clients.fedper:FedPerClient
