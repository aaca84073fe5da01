"""Two learning rates as a Stackelberg game: a slow body leads, and a fast linear head follows."""

from centralized.stackelberg.curvature import CurvatureReport, curvature_report
from centralized.stackelberg.follower import best_response
from centralized.stackelberg.optimizer import StackelbergOptimizer, ball, box
from centralized.stackelberg.parameters import split_parameters, stackelberg_param_groups
from centralized.stackelberg.schedules import TwoTimeScaleLR

__all__ = [
    "CurvatureReport",
    "StackelbergOptimizer",
    "TwoTimeScaleLR",
    "ball",
    "best_response",
    "box",
    "curvature_report",
    "split_parameters",
    "stackelberg_param_groups",
]
