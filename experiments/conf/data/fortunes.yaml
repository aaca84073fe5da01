about: "Debian's fortune cookies in four languages"
name: fortunes
class: centralized.modular_experts.text:Fortunes
length: 64
gate: 0.125
test: 0.125
max_sequences: 4000
