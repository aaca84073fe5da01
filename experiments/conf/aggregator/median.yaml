about: "the median of each weight"
name: median
class: fedlab.pieces.robust:Median
