# @package _global_
defaults:
  - override /data: bundled_text
  - override /model: ngram

method:
  about: "each client trains a generative expert; the server learns a robust gate"
  name: modular_experts
  title: Modular experts
  strategy: strategies.modular_experts:ModularExperts
  client: clients.modular_experts:ModularExpertsClient
  claims: experiments.claims.modular_experts

rounds: 600
eval:
  every: 20
checkpoint:
  every: 100
