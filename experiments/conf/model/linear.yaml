about: "multinomial logistic regression"
name: linear
class: fedlab.models.builtin:LinearModel
