about: "the clients that the data names"
name: natural
class: fedlab.data.partitions:Iid
seed: null
