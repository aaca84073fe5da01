about: "a partitioner of Flower Datasets, named by partition.partitioner"
name: flower
seed: null
