# @package _global_
method:
  about: "several models, of which each client trains the one that suits it"
  name: ifca
  title: IFCA
  strategy: strategies.ifca:Ifca
  client: clients.ifca:IfcaClient
