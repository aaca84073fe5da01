class: centralized.modular_experts.task:TextMixture
