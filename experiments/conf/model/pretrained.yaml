# @package _global_
model:
  about: "a Hugging Face model, named by model.source, fine-tuned by LoRA or as a whole"
  name: pretrained
  class: fedlab.models.pretrained.choice:Pretrained
  for_tasks:
    text_mixture: centralized.modular_experts.pretrained:PretrainedModel

rounds: 10
train:
  optimizer: adam
  lr: 0.001  # of an adapter; full fine-tuning takes 5e-5
  batch_size: 8
