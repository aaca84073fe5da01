# @package _global_
defaults:
  - override /model: mixed

method:
  about: "clients of different architectures share mean logits by class"
  name: feddistill
  title: FedDistill
  strategy: strategies.feddistill:FedDistill
  client: clients.feddistill:FedDistillClient
