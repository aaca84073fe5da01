"""The figures in docs/tasks.md and docs/scores.md.

python -m experiments.studies.tasks speakers TINY_SHAKESPEARE.txt
python -m experiments.studies.tasks shapes
python -m experiments.studies.tasks histograms
"""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import fedlab
from experiments.studies.study import FOLDER
from fedlab.scoring.calibration import Calibration
from fedlab.scoring.measure import Reports, as_rows
from fedlab.scoring.ranking import Ranking

Pair = tuple[Tensor, Tensor]
_LENGTH, _LEAST_CHARACTERS = 80, 2000
_SEEDS, _RATES = range(3), (0.003, 0.01, 0.03)


def by_speaker(path: Path) -> tuple[dict[str, Pair], dict[str, Pair], int]:
    """Return each speaker's first four fifths, the last fifth, and the number of characters."""
    text, lines = path.read_text(), defaultdict[str, str](str)
    alphabet = {character: place for place, character in enumerate(sorted(set(text)))}
    for speech in text.split("\n\n"):
        name, _, words = speech.strip().partition(":\n")
        lines[name] += words + "\n"
    train, test = {}, {}
    for name, words in lines.items():
        if len(words) >= _LEAST_CHARACTERS:
            pieces = torch.tensor([alphabet[c] for c in words]).unfold(0, _LENGTH + 1, _LENGTH)
            parts = pieces.tensor_split([len(pieces) * 4 // 5])
            train[name], test[name] = ((part[:, :-1], part[:, 1:]) for part in parts)
    return train, test, len(alphabet)


def speakers(path: str) -> None:
    """Each method gets the same rates, and stops at its own best round on validation text."""
    train, test, characters = by_speaker(Path(path))
    keys = f"model=lstm data.classes={characters} data.validation=0.15 rounds=30"
    keys += " train.optimizer=adam train.batch_size=8 stop.metric=val_perplexity stop.patience=4"

    def run(method: str, rate: float) -> dict[str, float]:
        own = f"method={method} train.lr={rate}"
        out = f"out={FOLDER / 'speakers' / own}"
        return fedlab.run(*f"{keys} {own}".split(), out, data=train, test=test, quiet=True).metrics

    print(f"{len(train)} speakers")
    for method in ("local", "fedavg"):
        tried = {rate: run(method, rate) for rate in _RATES}
        rate = min(tried, key=lambda each: tried[each]["val_perplexity"])
        print({each: round(scores["val_perplexity"], 2) for each, scores in tried.items()})
        _print(f"{method}, train.lr={rate}", [tried[rate]], "perplexity")


def drawn_shapes(count: int, brightness: float, seed: int) -> Pair:
    """Noisy images of a disc and a square, which only their outlines tell apart."""
    rng, grid = torch.Generator().manual_seed(seed), torch.arange(32.0)
    masks = torch.zeros(count, 32, 32, dtype=torch.int64)
    for label, norm in ((1, 2), (2, torch.inf)):
        row, column, radius = torch.rand(3, count, 1, 1, generator=rng)
        offsets = torch.broadcast_tensors(grid[:, None] - 5 - 22 * row, grid - 5 - 22 * column)
        masks[torch.stack(offsets).norm(norm, 0) <= 3.5 + 2.5 * radius] = label
    return (brightness * (masks > 0) + 0.2 * torch.randn(masks.shape, generator=rng))[
        :, None
    ], masks


def shapes() -> None:
    """Four sites of 100 training images, whose scanners differ in brightness."""
    train = {f"site {n}": drawn_shapes(100, 0.6 + 0.2 * n, n) for n in range(4)}
    test = {f"site {n}": drawn_shapes(50, 0.6 + 0.2 * n, 10 + n) for n in range(4)}
    keys = "model=unet train.optimizer=adam train.batch_size=8 rounds=30 augment.flip=true"
    for method in ("fedavg", "pooled"):
        finals = []
        for seed in _SEEDS:
            own = f"{keys} method={method} seed={seed} eval.every=10 report.samples=true".split()
            out = f"out={FOLDER / 'shapes' / method / str(seed)}"
            finals.append(fedlab.run(*own, out, data=train, test=test, quiet=True).metrics)
        _print(method, finals, "dice")


def histograms() -> None:
    """The error of scores that are pooled from four nodes' histograms, over 300 draws."""
    rng, ranking = np.random.default_rng(0), Ranking(["no", "yes"], True, ["auroc", "auprc"])
    for samples in (25, 50, 200, 1000):
        errors = defaultdict[str, list[float]](list)
        for _ in range(300):
            has = np.arange(samples) < 0.3 * samples
            logits = 1.2 * (rng.normal(size=(4, samples)) + 1.2 * has) - 1.57  # calibrated
            confidence = 1 / (1 + np.exp(-abs(logits)))
            rows: dict[Any, list[Any]] = {
                ranking: [as_rows(1, has, 1, own, 0) for own in logits],
                Calibration(): [as_rows(1, c, (z > 0) == has) for c, z in zip(confidence, logits)],
            }
            for measure, exact in rows.items():
                told = [measure.told(own, 5)[0] for own in exact]
                true, found = (measure.scores(Reports(dict(enumerate(r)))) for r in (exact, told))
                for name in measure.directions:
                    errors[name].append(found[name] - true[name])
                errors["auroc_error"] += [found["auroc_error"]] if measure is ranking else []
        cells = (
            f"{n} {np.mean(e):+.4f} (at most {np.abs(e).max():.4f})" for n, e in errors.items()
        )
        print(f"{samples} test samples on each node:", "; ".join(cells))


def _print(name: str, finals: list[dict[str, float]], score: str) -> None:
    values, trivial = [each[score] for each in finals], finals[0][f"baseline_{score}"]
    spread = f"{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
    print(f"| {name} | {score} {spread} | trivial {trivial:.3f} |", flush=True)


if __name__ == "__main__":
    _studies: dict[str, Any] = {each.__name__: each for each in (speakers, shapes, histograms)}
    if len(sys.argv) < 2 or sys.argv[1] not in _studies:
        sys.exit(__doc__)
    _studies[sys.argv[1]](*sys.argv[2:])
