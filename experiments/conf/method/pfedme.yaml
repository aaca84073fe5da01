# @package _global_
method:
  about: "personal models as the proximal points of a global one"
  name: pfedme
  title: pFedMe
  strategy: strategies.pfedme:PFedMe
  client: clients.pfedme:PFedMeClient
