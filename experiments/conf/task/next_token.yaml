class: fedlab.tasks.next_token:NextToken
posed_by_data: true
has_classes: true
