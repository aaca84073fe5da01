about: "60,000 colour images in ten classes, 32x32"
name: cifar10
class: fedlab.data.public:Cifar10
path: null
validation: 0.0
max_train: null
max_test: null
pool: 1
