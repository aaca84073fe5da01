about: "natural if the data names its clients, else iid"
name: auto
class: fedlab.data.partitions:Iid
seed: null
