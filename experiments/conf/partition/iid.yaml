about: "equal random shares"
name: iid
class: fedlab.data.partitions:Iid
seed: null
