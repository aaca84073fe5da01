# @package _global_
model:
  about: "Hugging Face causal models as experts, named by model.source"
  name: pretrained
  class: centralized.modular_experts.pretrained:PretrainedModel

train:
  optimizer: adam
  lr: 5.0e-5
  batch_size: 8
