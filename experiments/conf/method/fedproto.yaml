# @package _global_
defaults:
  - override /model: mixed

method:
  about: "clients of different architectures share class prototypes"
  name: fedproto
  title: FedProto
  strategy: strategies.fedproto:FedProto
  client: clients.fedproto:FedProtoClient
