about: "even classes, but each client has its own region of the inputs"
name: features
seed: null
strength: 1.0
