about: "even classes, but each client has its own region of the inputs"
name: features
class: fedlab.data.partitions:ByFeatures
seed: null
strength: 1.0
