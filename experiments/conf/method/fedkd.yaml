# @package _global_
defaults:
  - override /model: mixed

method:
  about: "mutual distillation with a shared student, sent at a low rank"
  name: fedkd
  title: FedKD
  strategy: strategies.fedkd:FedKd
  client: clients.fedkd:FedKdClient

train:
  clip: 10
