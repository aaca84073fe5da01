# @package _global_
method:
  about: "a learnt mixture of the global model and a personal one"
  name: apfl
  title: APFL
  strategy: strategies.fedavg:FedAvg
  client: clients.apfl:ApflClient
