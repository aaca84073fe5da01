# @package _global_
method:
  about: "FedAvg, and each client fine-tunes a copy to be scored"
  name: finetune
  title: FedAvg + fine-tuning
  strategy: strategies.fedavg:FedAvg
  client: clients.finetune:FineTuneClient
