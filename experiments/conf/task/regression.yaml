class: fedlab.tasks.regression:Regression
posed_by_data: true
