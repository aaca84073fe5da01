# @package _global_
defaults:
  - override /model: mlp_bn

method:
  about: "FedAvg with private BatchNorm layers"
  name: fedbn
  title: FedBN
  strategy: strategies.fedavg:FedAvg
  client: clients.fedbn:FedBnClient
