about: "sizes follow a Dirichlet(partition.alpha) draw, and classes are even"
name: quantity
class: fedlab.data.partitions:ByQuantity
seed: null
alpha: 0.5
min_size: 1
