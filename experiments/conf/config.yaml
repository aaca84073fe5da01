# The defaults of every run. docs/configuration.md explains each key.
defaults:
  - _self_
  - data: digits
  - partition: auto
  - model: mlp
  - aggregator: mean
  - privacy: none
  - compression: none
  - clock: none
  - method: fedavg

clients: null
fraction: 1.0
rounds: 30
seed: 0

train:
  optimizer: sgd
  lr: 0.1  # for the optimizer above; another one brings its own rate
  schedule: constant
  horizon: null
  final: 0.01
  warmup: 0
  epochs: 1
  batch_size: 16
  momentum: 0.0
  client_momentum: 0.0
  weight_decay: 0.0
  shuffle: true
  head_ratio: 1.0
  alternating: false
  steps: null
  clip: null
  class_weights: null
  loss: null
  update: null

augment:
  crop: 0
  flip: false
  mean: []
  std: []

attack:
  kind: pgd
  eps: null
  norm: linf
  steps: 5
  step_size: null
  warmup: 0
  clip: auto

eval:
  every: 1
  attack:
    eps: null
    norm: null
    steps: 20
    restarts: 1
  metrics: []
  unseen_clients: 0.0
  check_warm_start: true

stop:
  metric: null
  patience: null

faults:
  dropout: 0.0
  clients: 0
  kind: flip
  scale: 10.0
  z: 1.5
  epsilon: 2.0
  target: 0
  poisoned: 0.5
  boost: null

round:
  deadline: null
  quorum: null
  invite: 1.0

report:
  samples: false
  alone: false

checkpoint:
  every: auto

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
protocol: 2  # no key sets it: a stored run keeps the rules that it began with
