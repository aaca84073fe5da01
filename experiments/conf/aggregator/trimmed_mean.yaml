about: "the mean of each weight, less the share aggregator.trim at each end"
name: trimmed_mean
trim: 0.2
