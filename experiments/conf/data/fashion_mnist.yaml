about: "70,000 images of clothes, 28x28"
name: fashion_mnist
class: fedlab.data.public:FashionMnist
path: null
validation: 0.0
max_train: null
max_test: null
pool: 1
