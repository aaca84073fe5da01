"""Causal feature learning: linear features that predict, and whose means stay put between
environments, from one generalised eigenproblem; and a process monitor on them.
"""

from centralized.cfl.detection import DetectionReport, detection_report
from centralized.cfl.learner import CausalFeatureLearner
from centralized.cfl.monitor import CFLMonitor, Readings, Stream

__all__ = [
    "CFLMonitor",
    "CausalFeatureLearner",
    "DetectionReport",
    "Readings",
    "Stream",
    "detection_report",
]
