about: "the median of each weight"
name: median
