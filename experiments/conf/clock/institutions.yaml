about: "servers on good lines, which are always online"
name: institutions
class: fedlab.rounds.devices:DrawnDevices
seconds_per_sample: 0.001
speed_spread: 0.3
mbits: 100
bandwidth_spread: 0.3
latency: 0.03
availability: 1
period: 3600
