"""AECA: was a text in a language model's training data?"""

from centralized.aeca.detector import Detector, Scores
from centralized.aeca.evaluation import Evaluation, evaluate, recommend
from centralized.aeca.frequencies import FrequencyTable
from centralized.aeca.statistics import METHODS

__all__ = ["METHODS", "Detector", "Evaluation", "FrequencyTable", "Scores", "evaluate", "recommend"]
