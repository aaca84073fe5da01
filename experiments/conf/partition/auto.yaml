about: "natural if the data names its clients, else iid"
name: auto
seed: null
