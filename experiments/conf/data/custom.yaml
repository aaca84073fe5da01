about: "your own Datasets, from data.factory=my_file.py:build"
name: custom
class: fedlab.data.datasets.choice:CustomData
task: auto
inputs: []
label: null
client: null
group: null
classes: null
ignore_label: -100
event: null
test: 0.2
validation: 0.0
max_train: null
max_test: null
pool: 1
