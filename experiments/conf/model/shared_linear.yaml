about: "a shared representation of model.rank and a head per task, for multitask"
name: shared_linear
class: centralized.multitask.model:SharedLinearModel
