# @package _global_
defaults:
  - override /model: pretrained

method:
  about: "LoRA that shares the factor A, and keeps B and the head personal"
  name: fedsa_lora
  trains_privately: true
  title: FedSA-LoRA
  strategy: strategies.fedavg:FedAvg
  client: clients.fedsa_lora:FedSaLoraClient
