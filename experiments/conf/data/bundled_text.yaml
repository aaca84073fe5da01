about: "prose, code and numbers that come with Python and scikit-learn"
name: bundled_text
class: centralized.modular_experts.text:TextData
length: 64
gate: 0.125
test: 0.125
max_sequences: 4000
