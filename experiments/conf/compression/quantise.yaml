about: "compression.bits per weight, rounded at random"
name: quantise
class: fedlab.pieces.compression:QuantisedKeys
bits: 8
error_feedback: false
