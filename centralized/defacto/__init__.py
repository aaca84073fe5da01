"""DeFacto: a vision-language model that cites its evidence, and abstains when that is gone."""

from centralized.defacto.answering import ask, evaluate
from centralized.defacto.detection import ObjectDetector
from centralized.defacto.evidence import Matcher, locate_evidence
from centralized.defacto.examples import read_examples
from centralized.defacto.metrics import Evaluation, measure
from centralized.defacto.responses import Response, parse_response
from centralized.defacto.rewards import answer_reward, evidence_reward, format_reward
from centralized.defacto.training import train, warm_start
from centralized.defacto.variants import build_variants

__all__ = [
    "Evaluation",
    "Matcher",
    "ObjectDetector",
    "Response",
    "answer_reward",
    "ask",
    "build_variants",
    "evaluate",
    "evidence_reward",
    "format_reward",
    "locate_evidence",
    "measure",
    "parse_response",
    "read_examples",
    "train",
    "warm_start",
]
