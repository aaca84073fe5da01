# @package _global_
defaults:
  - override /model: mixed

method:
  about: "clients of different architectures share class prototypes"
  name: fedproto
  strategy: strategies.fedproto:FedProto
  client: clients.fedproto:FedProtoClient
