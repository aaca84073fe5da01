class: fedlab.tasks.classification:Classification
posed_by_data: true
has_classes: true
