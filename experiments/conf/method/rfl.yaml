# @package _global_
defaults:
  - override /model: mixed

method:
  about: "rule-based learning: clients of different architectures share class rules"
  name: rfl
  title: RFL
  strategy: strategies.rfl:RFL
  client: clients.rfl:RFLClient
  on_tables:
    strategy: strategies.rfl_columns:ColumnRules
    client: clients.rfl_columns:ColumnRulesClient
  claims: experiments.claims.rfl
