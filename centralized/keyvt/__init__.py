"""KeyVT: a question about a 3D scene, answered from a few of its views and their tokens."""

from centralized.keyvt.answering import Answer, answer
from centralized.keyvt.relevance import ImageTextScorer
from centralized.keyvt.scenes import Scene, read_scene
from centralized.keyvt.tokens import select_tokens, transport_cost
from centralized.keyvt.views import select_views
from centralized.keyvt.vision import VisionModel

__all__ = [
    "Answer",
    "ImageTextScorer",
    "Scene",
    "VisionModel",
    "answer",
    "read_scene",
    "select_tokens",
    "select_views",
    "transport_cost",
]
