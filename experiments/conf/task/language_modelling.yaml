class: fedlab.tasks.language:LanguageModelling
