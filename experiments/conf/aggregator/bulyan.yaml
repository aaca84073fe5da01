about: "Krum's choices, and of those the values nearest to each weight's median"
name: bulyan
class: fedlab.pieces.robust:Bulyan
faulty: 1
nnm: 0
clip: null
