about: "your own .npz file, named by data.path"
name: file
test: 0.2
validation: 0.0
max_train: null
max_test: null
pool: 1
