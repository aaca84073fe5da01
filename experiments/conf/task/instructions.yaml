class: fedlab.tasks.language:Instructions
detectors: centralized.aeca.auditing:Detectors
truthfulness: centralized.truthrl.scoring:Truthfulness
