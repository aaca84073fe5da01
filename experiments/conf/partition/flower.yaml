about: "a partitioner of Flower Datasets, named by partition.partitioner"
name: flower
class: fedlab.data.partitions:ByPartitioner
seed: null
