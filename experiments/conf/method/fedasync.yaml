# @package _global_
method:
  about: "asynchronous: the server mixes in each reply as it arrives"
  name: fedasync
  trains_privately: true
  title: FedAsync
  strategy: strategies.fedasync:FedAsync
  client: clients.fedprox:FedProxClient

rounds: 300
eval:
  every: 10
