class: fedlab.tasks.language:LanguageModelling
detectors: centralized.aeca.auditing:Detectors
