about: "the mean, weighted by samples"
name: mean
class: fedlab.pieces.base:Piece
