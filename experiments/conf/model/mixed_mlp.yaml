about: "four dense networks, dealt to the clients in turn"
name: mixed_mlp
class: fedlab.models.builtin:MixedModel
members:
  - {name: mlp, hidden: [64]}
  - {name: mlp, hidden: [64, 64]}
  - {name: mlp, hidden: [128, 64]}
  - {name: mlp, hidden: [128, 64, 64]}
