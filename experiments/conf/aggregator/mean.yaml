about: "the mean, weighted by samples"
name: mean
