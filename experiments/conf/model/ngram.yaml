about: "byte n-gram experts of model.order"
name: ngram
class: centralized.modular_experts.ngram:NgramModel
