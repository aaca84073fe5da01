about: "two dense and two convolutional networks, dealt to the clients in turn"
name: mixed
class: fedlab.models.builtin:MixedModel
members:
  - {name: mlp, hidden: [64]}
  - {name: cnn, channels: [16], hidden: [64]}
  - {name: mlp, hidden: [128, 64]}
  - {name: cnn, channels: [8, 16], hidden: [64]}
