about: "each client holds partition.per_client classes"
name: classes
class: fedlab.data.partitions:ByClasses
seed: null
per_client: null
