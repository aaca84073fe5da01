# The defaults of every run. docs/configuration.md explains each key.
defaults:
  - _self_
  - data: digits
  - partition: auto
  - model: mlp
  - aggregator: mean
  - privacy: none
  - compression: none
  - method: fedavg

clients: null
fraction: 1.0
rounds: 30
seed: 0

train:
  optimizer: sgd
  lr: 0.1
  schedule: constant
  horizon: null
  final: 0.01
  warmup: 0
  epochs: 1
  batch_size: 16
  momentum: 0.0
  weight_decay: 0.0
  shuffle: true
  head_ratio: 1.0
  alternating: false

attack:
  kind: pgd
  eps: null
  norm: linf
  steps: 5
  step_size: null
  clip: auto

eval:
  every: 1
  attack:
    eps: null
    norm: null
    steps: 20
    restarts: 1

faults:
  dropout: 0.0
  clients: 0
  kind: flip
  scale: 10.0

round:
  deadline: null
  quorum: 1

checkpoint:
  every: 1

states:
  memory_mb: 1000

ray:
  address: null

deploy:
  federation: null
  connection: null
  wait: 300

engine: local
workers: null
device: cpu
dtype: float32
out: null
