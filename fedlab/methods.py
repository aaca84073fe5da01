"""What a method of your own is written with. docs/own-method.md explains each name."""

from fedlab.client import Client, PersonalClient, Update
from fedlab.config.methods import Method
from fedlab.config.schema import Section as Options
from fedlab.payload import Broadcast, Ragged, Replies
from fedlab.stacking.model import Model
from fedlab.strategy import Strategy
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import backpropagate

__all__ = [
    "Batch",
    "Broadcast",
    "Client",
    "Cohort",
    "Method",
    "Model",
    "Options",
    "PersonalClient",
    "Ragged",
    "Replies",
    "Strategy",
    "Update",
    "backpropagate",
]
