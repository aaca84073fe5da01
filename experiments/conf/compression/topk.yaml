about: "the largest compression.share of an update, with positions"
name: topk
class: fedlab.pieces.compression:TopKKeys
share: 0.1
error_feedback: false
