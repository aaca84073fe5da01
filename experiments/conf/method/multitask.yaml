# @package _global_
defaults:
  - override /data: synthetic_tasks
  - override /model: shared_linear

method:
  about: "each client is a task; all share a linear representation"
  name: multitask
  title: Multi-task
  strategy: strategies.multitask:Multitask
  client: clients.multitask:MultitaskClient
  claims: experiments.claims.multitask

rounds: 201
eval:
  every: 5
checkpoint:
  every: 20
