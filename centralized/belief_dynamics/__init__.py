"""Examples in a prompt and a steering vector add up in a model's log-odds."""

from centralized.belief_dynamics.fit import BeliefFit, Diagnostics, fit_beliefs
from centralized.belief_dynamics.grid import BeliefGrid, Item, Task, contrast_pairs, measure
from centralized.belief_dynamics.steering import SteeringVector, steer, steering_vector

__all__ = [
    "BeliefFit",
    "BeliefGrid",
    "Diagnostics",
    "Item",
    "SteeringVector",
    "Task",
    "contrast_pairs",
    "fit_beliefs",
    "measure",
    "steer",
    "steering_vector",
]
