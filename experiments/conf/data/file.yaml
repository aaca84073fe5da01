about: "your own tables, .npz files or images, named by data.path"
name: file
task: auto
label: null
client: null
ignore: []
categorical: []
decimal: auto
sheet: null
test: 0.2
validation: 0.0
max_train: null
max_test: null
pool: 1
image_size: null
channels: null
