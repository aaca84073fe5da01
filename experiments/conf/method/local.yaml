# @package _global_
defaults:
  - override /model: mixed

method:
  about: "each client trains alone; nothing is shared"
  name: local
  trains_privately: true
  title: Local
  baseline_for: personal models
  strategy: strategies.local:Local
  client: clients.local:LocalClient
