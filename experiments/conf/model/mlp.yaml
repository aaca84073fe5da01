about: "dense layers of widths model.hidden, with ReLU"
name: mlp
class: fedlab.models.builtin:MlpModel
