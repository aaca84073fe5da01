class: fedlab.tasks.language:Instructions
