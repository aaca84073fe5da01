about: "70,000 images of digits, 28x28"
name: mnist
path: null
validation: 0.0
max_train: null
max_test: null
pool: 1
