# @package _global_
defaults:
  - override /data: synthetic_plant
  - override /model: forecast

method:
  about: "cfl across sites, each an environment that sends only its moments"
  name: cfl_federated
  title: Federated CFL
  strategy: strategies.cfl_federated:FederatedCFL
  client: clients.cfl_federated:CFLClient

rounds: 1
dtype: float64
