"""Reparameterization Proximal Policy Optimization: several updates from one pass back through a
differentiable simulator.
"""

from centralized.rpo.agent import RPO
from centralized.rpo.environments import CartPoleSwingUp, Environment, Pendulum, TwoLinkArm
from centralized.rpo.surrogate import action_gradients, rpo_loss

__all__ = [
    "RPO",
    "CartPoleSwingUp",
    "Environment",
    "Pendulum",
    "TwoLinkArm",
    "action_gradients",
    "rpo_loss",
]
