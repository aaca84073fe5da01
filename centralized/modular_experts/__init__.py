"""Modular experts: the experts, their gate and router, and the mixture of a finished run."""

from centralized.modular_experts.saved import ExpertMixture

__all__ = ["ExpertMixture"]
