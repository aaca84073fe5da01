about: "sizes follow a Dirichlet(partition.alpha) draw, and classes are even"
name: quantity
seed: null
alpha: 0.5
min_size: 1
