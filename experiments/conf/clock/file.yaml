about: "your own table of devices, named by clock.path"
name: file
class: fedlab.rounds.device_table:DeviceTable
sheet: null
encoding: null
decimal: auto
period: 3600
