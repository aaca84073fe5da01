# @package _global_
method:
  about: "asynchronous: the server steps whenever a buffer of replies is full"
  name: fedbuff
  trains_privately: true
  title: FedBuff
  strategy: strategies.fedbuff:FedBuff
  client: clients.fedavg:FedAvgClient
  claims: experiments.claims.fedbuff

rounds: 100
eval:
  every: 5
