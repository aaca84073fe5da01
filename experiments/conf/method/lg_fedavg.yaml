# @package _global_
defaults:
  - override /model: mixed

method:
  about: "a private body of any architecture, and a shared head"
  name: lg_fedavg
  trains_privately: true
  title: LG-FedAvg
  strategy: strategies.lg_fedavg:LgFedAvg
  client: clients.lg_fedavg:LgFedAvgClient
