about: "each class is shared out by a Dirichlet(partition.alpha) draw"
name: dirichlet
class: fedlab.data.partitions:Dirichlet
seed: null
alpha: 0.5
min_size: 1
