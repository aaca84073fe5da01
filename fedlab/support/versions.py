"""The version of fedlab, and that of each format in which it stores something."""

VERSION = "0.2.0.dev0"

RUN_FORMAT = 2  # a run folder: its summary, and the models beside it
TENSORS_FORMAT = 1  # checkpoints and saved objects
JSON_FORMAT = 1  # the JSON files of runs, federations and libraries
CLAIMS_FORMAT = 1  # verify.json
