about: "no simulated time"
name: none
class: fedlab.config.schema:Choice
