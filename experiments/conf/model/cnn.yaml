about: "convolutions of model.channels, each pooled, then dense layers"
name: cnn
