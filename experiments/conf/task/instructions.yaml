class: fedlab.tasks.language:Instructions
detectors: centralized.aeca.auditing:Detectors
