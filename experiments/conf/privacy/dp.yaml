about: "client-level differential privacy: clipping, noise and Poisson sampling"
name: dp
class: fedlab.pieces.privacy:ClientPrivacy
clip: 1.0
noise: 1.0
delta: 1.0e-5
seeded: false
quantile: null
clip_rate: 0.2
count_noise: null
