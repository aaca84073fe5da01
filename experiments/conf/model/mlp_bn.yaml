about: "mlp with BatchNorm before each ReLU"
name: mlp_bn
class: fedlab.models.builtin:BatchNormMlpModel
