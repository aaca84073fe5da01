class: fedlab.tasks.custom:CustomTask
posed_by_data: true
