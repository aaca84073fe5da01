about: "byte n-gram experts of model.order"
name: ngram
