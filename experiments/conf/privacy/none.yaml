about: "no guarantee"
name: none
class: fedlab.pieces.base:Piece
