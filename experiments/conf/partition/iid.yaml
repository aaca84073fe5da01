about: "equal random shares"
name: iid
seed: null
