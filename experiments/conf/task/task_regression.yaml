class: centralized.multitask.task:TaskRegression
