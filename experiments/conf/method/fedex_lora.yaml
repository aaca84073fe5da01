# @package _global_
defaults:
  - override /model: pretrained

method:
  about: "LoRA whose average is made exact by a residual"
  name: fedex_lora
  trains_privately: true
  title: FedEx-LoRA
  strategy: strategies.fedex_lora:FedExLora
  client: clients.fedex_lora:FedExLoraClient
