# @package _global_
defaults:
  - override /model: pretrained

method:
  about: "LoRA that trains and averages the factor B alone"
  name: ffa_lora
  trains_privately: true
  title: FFA-LoRA
  strategy: strategies.ffa_lora:FfaLora
  client: clients.ffa_lora:FfaLoraClient
