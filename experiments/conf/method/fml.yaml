# @package _global_
defaults:
  - override /model: mixed

method:
  about: "mutual learning between each private model and a shared proxy"
  name: fml
  title: FML
  strategy: strategies.fml:FML
  client: clients.fml:FMLClient
