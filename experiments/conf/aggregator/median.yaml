about: "the median of each weight"
name: median
class: fedlab.pieces.robust:Median
nnm: 0
clip: null
