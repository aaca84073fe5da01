# @package _global_
method:
  about: "FedAvg with a contrastive term on the features"
  name: moon
  title: MOON
  strategy: strategies.fedavg:FedAvg
  client: clients.moon:MoonClient
