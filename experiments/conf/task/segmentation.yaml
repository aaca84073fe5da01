class: fedlab.tasks.segmentation:Segmentation
posed_by_data: true
has_classes: true
