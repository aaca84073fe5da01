# FedAvg in the setting of Flower's NIID-Bench baseline. From the clone's root:
#   fedlab run --config experiments/studies/niid_bench.yaml
method: fedavg
data: fashion_mnist
partition: {name: dirichlet, alpha: 0.5, min_size: 10}
model: {name: custom, factory: "experiments/studies/lenet.py:build"}
clients: 10
rounds: 50
train: {epochs: 10, batch_size: 64, lr: 0.01, momentum: 0.9, weight_decay: 0.00001}
