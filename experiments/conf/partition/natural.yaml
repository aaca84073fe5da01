about: "the clients that the data names"
name: natural
seed: null
