"""SLASH: hands part of the attention sink's mass to the tokens of a serialised graph."""

from centralized.slash.attention import sharpen
from centralized.slash.calibration import calibrate
from centralized.slash.graphs import serialize, serialize_molecule
from centralized.slash.plan import Plan
from centralized.slash.sawtooth import sawtooth_score

__all__ = ["Plan", "calibrate", "sawtooth_score", "serialize", "serialize_molecule", "sharpen"]
