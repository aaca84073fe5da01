# @package _global_
defaults:
  - override /model: pretrained

method:
  about: "LoRA with a rank for each client, averaged as products"
  name: flex_lora
  trains_privately: true
  title: FlexLoRA
  strategy: strategies.flex_lora:FlexLora
  client: clients.flex_lora:FlexLoraClient
