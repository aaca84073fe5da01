class: fedlab.tasks.multi_regression:MultiRegression
