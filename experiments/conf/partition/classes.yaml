about: "each client holds partition.per_client classes"
name: classes
seed: null
per_client: 4
