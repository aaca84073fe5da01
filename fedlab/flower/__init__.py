"""fedlab's methods as parts of your own Flower app."""

from fedlab.flower.apps import apps_in, client_app, strategy

__all__ = ["apps_in", "client_app", "strategy"]
