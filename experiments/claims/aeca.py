"""Claims about AECA's score and its threshold."""

import math
from typing import Any

import numpy as np
import torch

from centralized.aeca import Detector, FrequencyTable, evaluate
from centralized.aeca.evaluation import threshold
from centralized.aeca.statistics import Settings, filtered, scores_of
from centralized.language import LanguageModel
from experiments.claims.tiny_models import ARCHITECTURES, language_model
from experiments.recipes.aeca.planting import fine_tune
from fedlab.config.schema import Count, Seed
from fedlab.verify import Evidence, claim, main


def _texts(seed: int, count: int, least: int = 5) -> list[str]:
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice([*"abcdefgh "], n)) for n in rng.integers(least, 30, count)]


def _detector(model: LanguageModel, **options: Any) -> Detector:
    return Detector(
        model, FrequencyTable.from_texts(model, ["aaaabbbccd e"]), progress=False, **options
    )


def _scores(p: Any, rarity: Any) -> dict[str, float]:
    return scores_of(np.log([p, p, p]), list(range(len(p))), "", np.asarray(rarity), Settings())


@claim("theorem")
def filter_has_its_closed_form(seed: Seed = 0) -> Evidence:
    """The filtered signal sums to Phi_1, and its variance follows from Phi's squares and
    neighbouring products. For Phi = (1, 3, 2) its spread is sqrt(26) / 3.
    """
    phi = np.random.default_rng(seed).uniform(0.1, 5, 40)
    variance = (2 * phi @ phi - phi[0] ** 2 - 2 * phi[1:] @ phi[:-1]) / 40 - (phi[0] / 40) ** 2
    exact = np.array([phi[0], math.sqrt(variance), math.sqrt(26) / 3])
    ours = [
        filtered(phi).sum(),
        *(_scores([0.5] * len(x), 2 * np.array(x))["fluctuation"] for x in (phi, [1, 3, 2])),
    ]
    wrong = [filtered(phi)[:-1].sum(), filtered(phi)[:-1].std(), np.std([-2, 1, 2], ddof=1)]
    return Evidence(
        "error",
        np.abs(ours - exact),
        high=1e-12,
        control=np.abs(wrong - exact).min(),
        control_name="the last element dropped, or the sample's deviation",
        at=["sum", "spread", "by hand"],
    )


@claim("empirical")
def fluctuation_reads_the_order(seed: Seed = 0, tokens: Count = 20_000) -> Evidence:
    """On a long stream, var(S) is 2 var(Phi)(1 - its lag-1 autocorrelation) to 1%. So shuffling the
    tokens changes AECA, though not the loss or Min-K%.
    """
    rng = np.random.default_rng(seed)
    p = np.convolve(rng.uniform(0.01, 1, tokens + 4), np.ones(5) / 5, "valid")
    predicted = 2 * p.var() * (1 - np.corrcoef(p[1:], p[:-1])[0, 1]) + p[-1] ** 2 / tokens
    ordered, shuffled = (_scores(each, np.ones(tokens)) for each in (p, rng.permutation(p)))
    return Evidence(
        "relative error",
        [
            abs(ordered["fluctuation"] ** 2 / predicted - 1),
            *(abs(shuffled[m] / ordered[m] - 1) for m in ("loss", "min_k")),
        ],
        high=[0.01, 1e-12, 1e-12],
        control=[abs(shuffled["fluctuation"] ** 2 / predicted - 1), 0, 0],
        control_name="var(S) of the shuffled stream",
        at=["var(S)", "loss", "Min-K%"],
    )


@claim("theorem")
def loss_is_the_models_own(seed: Seed = 0) -> Evidence:
    """In a padded batch, the loss score and Min-100% are minus the loss that the model reports for
    each text alone.
    """

    def gaps(architecture: str) -> tuple[float, float]:
        model, texts = language_model(architecture, seed), _texts(seed, 6)
        scores, own, unshifted = _detector(model, k=1).score(texts), [], []
        model.model.loss_type = "ForCausalLM"  # or transformers warns that GPT-2 names none
        for ids in (torch.tensor([model.encode(text)]) for text in texts):
            output = model.model(ids, labels=ids)
            own.append(output.loss.item())
            unshifted.append(torch.nn.functional.cross_entropy(output.logits[0], ids[0]).item())
        return max(np.abs(scores[m] + own).max() for m in ("loss", "min_k")), np.abs(
            scores["loss"] + unshifted
        ).max()

    same, moved = zip(*map(gaps, ARCHITECTURES))
    return Evidence(
        "largest difference",
        same,
        high=1e-5,
        control=min(moved),
        control_name="logits not shifted by one",
        at=ARCHITECTURES,
    )


@claim("theorem")
def threshold_keeps_its_rate(seed: Seed = 0, repeats: Count = 4000) -> Evidence:
    """From 19, 30 or 100 non-members, a threshold for 5% flags at most 5% of like texts on average,
    to within four standard errors.
    """
    from scipy.stats import norm

    rng, sizes = np.random.default_rng(seed), (19, 30, 100)
    limits = np.array(
        [[threshold(rng.standard_normal(n), 0.05) for n in sizes] for _ in range(repeats)]
    )
    rates = norm.sf(limits)
    return Evidence(
        "false-positive rate",
        rates.mean(0),
        high=0.05 + 4 * rates.std(0) / math.sqrt(repeats),
        control=norm.sf(limits - 0.5).mean(0),
        control_name="texts from another domain",
        at=sizes,
    )


@claim("observation")
def training_on_random_letters(seed: Seed = 0, epochs: Count = 40) -> Evidence:
    """The AUROC after a tiny model is trained on half of some random texts. AECA does not read the
    level of the loss, and can miss what the loss shows.
    """
    model = language_model(
        "llama", seed, hidden_size=48, num_hidden_layers=1, initializer_range=0.05
    )
    texts, members = _texts(seed, 120, 20), np.arange(120) % 2 == 0

    def areas() -> list[float]:
        found = evaluate(_detector(model).score(texts, ["aeca", "loss"]), members)
        return [each.auroc.value for each in found.values()]

    before = areas()
    fine_tune(model.model, [model.encode(text) for text in texts[::2]], epochs, 0.01, 30, seed)
    return Evidence(
        "AUROC",
        areas(),
        control=before,
        control_name="before training",
        at=["AECA", "loss"],
    )


if __name__ == "__main__":
    main(__file__)
