# @package _global_
model:
  about: "small byte-level transformer experts, trained by the clients"
  name: transformer
  class: centralized.modular_experts.transformer:TransformerModel

train:
  optimizer: adam
  lr: 0.005
  epochs: 8
  batch_size: 32
