about: "the point with the least sum of distances to the updates"
name: geometric_median
class: fedlab.pieces.robust:GeometricMedian
steps: 100
smoothing: 1.0e-6
nnm: 0
clip: null
