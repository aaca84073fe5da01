about: "multinomial logistic regression"
name: linear
