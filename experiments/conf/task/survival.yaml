class: fedlab.tasks.survival:Survival
posed_by_data: true
