about: "differential privacy for each record or patient, by DP-SGD inside the clients"
name: records
class: fedlab.pieces.records:RecordPrivacy
clip: 1.0
noise: null
epsilon: null
rounds: null
delta: 1.0e-5
score_noise: null
score_clip: null
seeded: false
