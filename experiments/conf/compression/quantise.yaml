about: "compression.bits per weight, rounded at random"
name: quantise
bits: 8
