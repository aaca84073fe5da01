about: "70,000 images of digits, 28x28"
name: mnist
class: fedlab.data.public:Mnist
path: null
validation: 0.0
max_train: null
max_test: null
pool: 1
