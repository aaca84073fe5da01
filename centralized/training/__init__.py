"""What the methods that train a language model share: the policy, checkpoints and trainers."""

from centralized.training.policy import Policy, Sample
from centralized.training.settings import Trained

__all__ = ["Policy", "Sample", "Trained"]
