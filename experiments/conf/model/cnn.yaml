about: "convolutions of model.channels, each pooled, then dense layers"
name: cnn
class: fedlab.models.builtin:CnnModel
