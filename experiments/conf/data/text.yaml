about: "your own folder, named by data.path, with a text file or subfolder per client"
name: text
class: centralized.modular_experts.text:TextFolder
encoding: null
length: 64
gate: 0.125
test: 0.125
max_sequences: null
