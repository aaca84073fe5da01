about: "regression tasks with a planted shared subspace, for multitask"
name: synthetic_tasks
class: centralized.multitask.data:SyntheticTasks
dimension: 100
rank: 4
samples: 200
test_samples: 200
noise: 0.5
