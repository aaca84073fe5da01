about: "the mean of updates that are clipped around the last round's result"
name: centered_clipping
class: fedlab.pieces.robust:CenteredClipping
radius: null
steps: 3
nnm: 0
clip: null
