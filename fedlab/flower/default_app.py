"""The app behind `flwr run .` in a clone: the default config, changed by the run config."""

from fedlab.flower import apps_in

_apps = apps_in(None)
server = _apps[0]  # plain assignments, which Flower looks for in the source
client = _apps[1]
