# @package _global_
method:
  about: "FedAvg whose one run gives a model for every memory budget"
  name: salaad_federated
  trains_privately: true
  title: Federated SALAAD
  strategy: strategies.salaad_federated:FederatedSALAAD
  client: clients.fedavg:FedAvgClient
