about: "the update nearest to its neighbours, for aggregator.faulty bad clients"
name: krum
class: fedlab.pieces.robust:Krum
faulty: 1
keep: 1
nnm: 0
clip: null
