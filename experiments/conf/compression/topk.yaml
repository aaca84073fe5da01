about: "the largest compression.share of an update, with positions"
name: topk
share: 0.1
