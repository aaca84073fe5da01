about: "whole weights"
name: none
class: fedlab.pieces.base:Piece
