"""Sparse plus low-rank weights by ADMM during training. One run then serves any memory budget."""

from centralized.salaad.budget import model_bytes, shrink
from centralized.salaad.layers import SparseLowRankLinear
from centralized.salaad.optimizer import SALAAD
from centralized.salaad.storage import load_model, save_model

__all__ = ["SALAAD", "SparseLowRankLinear", "load_model", "model_bytes", "save_model", "shrink"]
