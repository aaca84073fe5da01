import math
import statistics
import zlib
from collections import Counter

import numpy as np
import pytest
import torch

from centralized.aeca import METHODS, Detector, FrequencyTable, evaluate, recommend
from centralized.aeca.copies import originals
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


def test_a_table_is_for_one_vocabulary():
    with pytest.raises(InputError, match="another vocabulary"):
        Detector(language_model("gpt2"), FrequencyTable(np.ones(264, int), "other"))


@pytest.mark.parametrize("reference", [None, [], [""], "table"])
def test_without_a_reference_the_scores_that_need_one_have_other_names(reference):
    model = language_model("gpt2")
    table = FrequencyTable.from_texts(model, [])
    detector = Detector(model, table if reference == "table" else reference)
    detector.calibrate(TEXTS, 0.5)
    detector.save("detector")
    loaded = Detector.load("detector", model)
    scores, weighed = loaded.score(TEXTS), Detector(model, REFERENCE).score(TEXTS)
    differing = {name for name in METHODS if name not in scores}
    assert differing == {"aeca", "dc_pdd", "fluctuation"}
    assert {f"{name}_no_reference" for name in differing} < {*scores} == {*loaded.thresholds}
    assert all((scores[name] == weighed[name]).all() for name in {*METHODS} - differing)
    assert loaded.predict(TEXTS).sum() == 1
    with pytest.raises(InputError, match="aeca needs a reference"):
        loaded.predict(TEXTS, "aeca")


def test_copies_are_found_in_any_spelling_and_within_a_longer_text():
    words = [f"w{n}" for n in range(90)]
    long, other = " ".join(words[:60]), " ".join(words[50:])
    edited = " ".join([*words[:30], "new", *words[31:58]])
    texts = [
        " ".join(words[5:25]),
        long,
        f"  {long.upper()}!",
        edited,
        other,
        "a b",
        "A, b.",
        "a c",
    ]
    assert originals(texts).tolist() == [1, 1, 1, 1, 4, 5, 5, 7]
    chinese = "".join(map(chr, range(0x4E00, 0x4E30)))
    assert originals([chinese, chinese[9:40], chinese[::-1]]).tolist() == [0, 0, 2]


def test_a_shared_template_makes_no_copies_and_copies_set_no_threshold():
    header = " ".join(f"w{n}" for n in range(40))
    assert originals([f"{header} case {n}" for n in range(30)]).tolist() == list(range(30))
    with pytest.raises(InputError, match="needs 19 non-members, not 3"):
        Detector(language_model("gpt2"), REFERENCE).calibrate(TEXTS * 9)


def test_evaluation_pairs_the_methods():
    labels = np.arange(60) % 2
    own = labels + np.random.default_rng(0).standard_normal(60)
    first, same, opposite = evaluate({"a": own, "b": 2 * own, "c": -own}, labels).values()
    assert first.auroc.low < first.auroc.value < first.auroc.high
    assert same.minus_first == (0, 0, 0)
    assert opposite.auroc.value == pytest.approx(1 - first.auroc.value)
    with pytest.raises(InputError, match="Drop NaNs"):
        evaluate({"a": own * np.nan}, labels)


def test_the_recommended_detector_is_judged_on_texts_that_did_not_choose_it():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    scores = {name: rng.normal(size=40) for name in METHODS}
    found = recommend(scores | {"zlib": labels + 0.0, "steadiness": 2.0 * labels}, labels)
    assert (found.method, found.held_out.auroc.value) == ("zlib", 1)
    # The best of six noises would be about 0.67 on the half that chose it.
    noises = ({name: rng.normal(size=40) for name in METHODS} for _ in range(60))
    assert np.mean([recommend(own, labels).held_out.auroc.value for own in noises]) < 0.56
    with pytest.raises(InputError, match="10 members"):
        recommend({"loss": np.arange(18.0)}, labels[:18])


@pytest.mark.parametrize("count", [1, 20])
def test_a_perfect_split_of_few_texts_is_no_certainty(count):
    labels = np.arange(2 * count) >= count
    found = evaluate({"mine": np.arange(2.0 * count)}, labels)["mine"].auroc
    assert found.value == 1
    assert found.low == pytest.approx(count / (count + 1.96**2), abs=1e-3)  # Wilson's
