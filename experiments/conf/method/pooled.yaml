# @package _global_
method:
  about: "ordinary training on all clients' samples together, scored on the same test set"
  name: pooled
  trains_privately: true
  title: Pooled
  pools: true
  strategy: strategies.pooled:Pooled
  client: clients.pooled:PooledClient
