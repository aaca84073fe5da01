"""What it costs to bring one's own Dataset, loss or training loop, and data larger than memory.

python -m experiments.benchmarks.own_work [dataset loop large] [--repeats 3]
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.benchmarks import plain_code
from experiments.benchmarks.measuring import (
    FEDLAB,
    print_row,
    ratios,
    read_arguments,
    require_same_weights,
    rounded,
    seconds_per_round,
    spread,
)
from experiments.benchmarks.processes import go_offline, timed
from experiments.benchmarks.speed import Bench
from experiments.benchmarks.workloads import WORKLOADS

_CODE = plain_code.__file__
_SITES, _IMAGES, _SIDE = 8, 1700, 224  # 8.2 GB in float32


def _run(keys: list[str], folder: Path) -> Path:
    out = folder / f"run-{len(list(folder.iterdir()))}"
    timed(
        [*FEDLAB, "run", *{key.partition("=")[0]: key for key in keys}.values(), f"out={out}"],
        out=out,
    )
    return out


def dataset(folder: Path, repeats: int) -> None:
    """TensorDatasets with a loss of one's own, beside the same data as an .npz."""
    print_row("Workload", "Data and loss", "Seconds per round", "Against the .npz", heading=True)
    for name in ("W1", "W2"):
        keys = [*WORKLOADS[name].keys(name, folder), f"rounds={4 * WORKLOADS[name].rounds}"]
        own = [*keys, "data=custom", f"data.factory={_CODE}:datasets"]
        arms = {".npz": keys} | {n: [*own, f"train.loss={_CODE}:{n}"] for n in ("plain", "focal")}
        outs = [{arm: _run(each, folder) for arm, each in arms.items()} for _ in range(repeats)]
        require_same_weights(WORKLOADS[name], [outs[0][".npz"], outs[0]["plain"]], "float32")
        seconds = {arm: [seconds_per_round(turn[arm]) for turn in outs] for arm in arms}
        for arm, own_seconds in seconds.items():
            print_row(name, arm, spread(own_seconds), ratios(own_seconds, seconds[".npz"]))


def loop(folder: Path, repeats: int) -> None:
    """A plain training loop under fedlab, beside pfl at its best setting, in the same layout."""
    for name in ("W1", "W2"):
        workload = WORKLOADS[name]
        bench = Bench(name, folder / name, "float32", workload.rounds)
        best = bench.best("pfl")
        function = "channels_last_loop" if best.setting.channels_last else "loop"
        keys = [*workload.keys(name, folder), f"train.update={_CODE}:{function}"]
        ours, theirs = list[float](), list[float]()
        for _ in range(repeats):
            ours.append(seconds_per_round(out := _run(keys, folder)))
            theirs.append(bench.run("pfl", best.setting).per_round)
        require_same_weights(workload, [out, best.out], "float32", [best.out])
        print_row(
            name,
            f"fedlab {spread(ours)} s",
            f"pfl {spread(theirs)} s",
            f"faster by {ratios(theirs, ours)}",
        )


def large(folder: Path, repeats: int) -> None:
    """One round on images that would take 8.2 GB in memory, read on demand."""
    rng, labels = np.random.default_rng(0), np.arange(_IMAGES) % 2
    for site in range(_SITES):
        (arrays := folder / "npy" / str(site)).mkdir(parents=True)
        np.save(arrays / "y.npy", labels)
        x = np.lib.format.open_memmap(
            arrays / "x.npy", "w+", np.float32, (_IMAGES, 3, _SIDE, _SIDE)
        )
        for row, label in enumerate(labels):
            coarse = Image.fromarray(
                rng.integers(200, size=(7, 7, 3), dtype=np.uint8) + 55 * np.uint8(label)
            )
            image = coarse.resize((_SIDE, _SIDE))
            (place := folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
            image.save(place / f"{site}-{row}.jpg")
            x[row] = np.moveaxis(np.asarray(image), 2, 0) / 255
        del x
    print_row("Folder", "Peak MB", "Seconds", heading=True)
    for kind in ("npy", "images"):
        keys = ["data=file", f"data.path={folder / kind}", "rounds=1", "train.lr=0.01"]
        keys += ["model=cnn", "model.channels=[4,8,8,8]", "augment.crop=4", "augment.flip=true"]
        cost = timed([*FEDLAB, "run", *keys, f"out={(out := folder / f'run-{kind}')}"], out=out)
        print_row(kind, rounded(cost.megabytes), rounded(cost.seconds))


BENCHMARKS: dict[str, Callable[[Path, int], None]] = {
    each.__name__: each for each in (dataset, loop, large)
}


def main() -> None:
    names, repeats = read_arguments(__doc__, list(BENCHMARKS))
    for name in names:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            go_offline(Path(scratch))
            BENCHMARKS[name](Path(scratch), repeats)


if __name__ == "__main__":
    main()
