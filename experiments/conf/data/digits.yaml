about: "scikit-learn's 1,797 images of digits, 8x8; needs no download"
name: digits
class: fedlab.data.public:Digits
test: 0.2
validation: 0.0
max_train: null
max_test: null
pool: 1
