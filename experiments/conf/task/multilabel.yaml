class: fedlab.tasks.multilabel:Multilabel
posed_by_data: true
