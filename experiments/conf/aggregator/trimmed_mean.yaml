about: "the mean of each weight, less the share aggregator.trim at each end"
name: trimmed_mean
class: fedlab.pieces.robust:TrimmedMean
trim: 0.2
nnm: 0
clip: null
