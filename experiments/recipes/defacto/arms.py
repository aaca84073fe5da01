"""The arms, in the order of the report."""

from dataclasses import dataclass

from centralized.defacto.variants import COUNTERFACTUAL, POSITIVE, RANDOM, VARIANTS
from experiments.recipes.post_training.recipe import START

OURS, GIVEN, PLAIN = "defacto", "given", "plain"
_NO_RANDOM = POSITIVE, COUNTERFACTUAL


@dataclass(frozen=True)
class Arm:
    title: str
    variants: tuple[str, ...] = VARIANTS


REINFORCED = {
    OURS: Arm("DeFacto"),
    "no_counterfactual": Arm("GRPO, no counterfactuals", (POSITIVE, RANDOM)),
    "no_random": Arm("GRPO, no random masks", _NO_RANDOM),
}
IMITATING = {
    "sft": Arm("SFT, all variants"),
    "sft_no_random": Arm("SFT, no random masks", _NO_RANDOM),
    "sft_positives": Arm("SFT, positives only", (POSITIVE,)),
}
ARMS = REINFORCED | IMITATING
ARMS |= {
    START: Arm("The start"),
    GIVEN: Arm("Before the warm start"),
    PLAIN: Arm("Asked for the answer alone"),
}
