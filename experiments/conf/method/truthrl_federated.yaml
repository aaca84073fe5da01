# @package _global_
defaults:
  - override /model: pretrained

method:
  about: "clients run GRPO on their own questions, and share adapters"
  name: truthrl_federated
  title: Federated TruthRL
  strategy: strategies.fedavg:FedAvg
  client: clients.truthrl_federated:GRPOClient

model:
  new_tokens: 32
eval:
  metrics: [truthfulness]
