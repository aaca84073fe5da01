import math
import statistics
import zlib
from collections import Counter

import numpy as np
import pytest
import torch

from centralized.aeca import METHODS, Detector, FrequencyTable, evaluate
from fedlab import InputError
from tests.pretrained import ARCHITECTURES, language_model

REFERENCE = ["aaab c", "the tea"]
TEXTS = ["a text that repeats a text", "caf\xe9 tea", "abc"]


def by_the_formulas(model, text, lam, temperature):
    ids, counts = model.encode(text), Counter(model.encode("".join(REFERENCE)))
    logits = model.model(torch.tensor([ids])).logits[0, :-1].detach().double()
    logs, losses, phi, standard, firsts = [], [], [], [], {}
    for row, token in zip(logits, ids[1:]):
        p, rarity = row.softmax(0), -math.log((counts[token] + 1) / (counts.total() + len(row)))
        mean, warm = float(p @ p.log()), float((row / temperature).softmax(0)[token])
        logs.append(math.log(p[token]))
        losses.append(-math.log(warm))
        phi.append(warm * rarity)
        standard.append((logs[-1] - mean) / math.sqrt(p @ p.log() ** 2 - mean**2))
        firsts.setdefault(token, min(float(p[token]) * rarity, 0.01))
    signal, least = [a - b for a, b in zip(phi, [*phi[1:], 0])], max(1, len(logs) // 5)
    return {
        "aeca": statistics.pstdev(signal) - lam * statistics.pstdev(losses),
        "loss": np.mean(logs),
        "zlib": np.mean(logs) / len(zlib.compress(text.encode())),
        "min_k": np.mean(sorted(logs)[:least]),
        "min_k++": np.mean(sorted(standard)[:least]),
        "dc_pdd": np.mean(list(firsts.values())),
    }


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_one_padded_pass_gives_every_score_of_its_formula(name):
    model, passes = language_model(name), []
    detector = Detector(model, REFERENCE, lam=2, temperature=1.5)
    with model.model.register_forward_hook(lambda *_: passes.append(1)):
        scores = detector.score(TEXTS)
    assert len(passes) == 1
    for index, text in enumerate(TEXTS):
        for method, expected in by_the_formulas(model, text, 2, 1.5).items():
            assert scores[method][index] == pytest.approx(expected, rel=1e-4), method


def test_short_texts_score_nan_and_long_ones_are_refused_or_cut():
    model = language_model("gpt2")
    with pytest.raises(InputError, match="Text 2 has 2,000 tokens"):
        Detector(model, REFERENCE).score(["short", "ab" * 1000])
    with pytest.warns(UserWarning, match="Texts 1 have under 3 tokens"):
        scores = Detector(model, REFERENCE, max_length=6).score(["a", "ab" * 1000, "ababab"])
    assert scores.truncated.tolist() == [False, True, False]
    for first, cut, same in (scores[name] for name in METHODS):
        assert np.isnan(first)
        assert cut == pytest.approx(same)


def test_a_saved_detector_flags_the_chosen_share_of_its_calibration():
    model, rng = language_model("llama"), np.random.default_rng(0)
    texts = ["".join(rng.choice([*"abcdef"], 9)) for _ in range(29)]
    detector = Detector(model, REFERENCE)
    with pytest.raises(InputError, match="needs 99 non-members, not 29"):
        detector.calibrate(texts, 0.01)
    detector.calibrate(texts, 0.1)
    detector.save("detector")
    assert Detector.load("detector", model).predict(texts).sum() == 2  # and a new text is third
    with pytest.warns(UserWarning, match="other weights"):
        Detector.load("detector", language_model("gpt2"))


def test_a_table_is_for_one_vocabulary_and_none_is_an_ablation():
    with pytest.raises(InputError, match="another vocabulary"):
        Detector(language_model("gpt2"), FrequencyTable(np.ones(264, int), "other"))
    with pytest.warns(UserWarning, match="an ablation"):
        Detector(language_model("gpt2"))


def test_evaluation_pairs_the_methods():
    labels = np.arange(60) % 2
    own = labels + np.random.default_rng(0).standard_normal(60)
    first, same, opposite = evaluate({"a": own, "b": 2 * own, "c": -own}, labels).values()
    assert first.auroc.low < first.auroc.value < first.auroc.high
    assert same.minus_first == (0, 0, 0)
    assert opposite.auroc.value == pytest.approx(1 - first.auroc.value)
    with pytest.raises(InputError, match="Drop NaNs"):
        evaluate({"a": own * np.nan}, labels)
