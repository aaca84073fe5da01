about: "a data set of Flower Datasets, named by data.dataset"
name: flower
class: fedlab.data.flower_datasets:FlowerData
subset: null
input: null
label: label
client: null
test: 0.2
validation: 0.0
max_train: null
max_test: null
pool: 1
image_size: null
channels: null
