about: "slow and unequal devices, which are not always online"
name: phones
class: fedlab.rounds.devices:DrawnDevices
seconds_per_sample: 0.0136
speed_spread: 0.6
mbits: 2.2
bandwidth_spread: 0.8
latency: 0.1
availability: 0.8
period: 3600
