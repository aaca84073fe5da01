"""LoRA on MiniLM: a round beside a plain PEFT loop and Flower on Ray, its bytes, and its memory.

python -m experiments.benchmarks.fine_tuning AG_NEWS_TEST.csv
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

from experiments.benchmarks.measuring import FEDLAB, print_row, rounded, rows_of, seconds_per_round
from experiments.benchmarks.processes import Cost, go_offline, timed
from fedlab.core.workers import available_cores

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_CLIENTS, _SAMPLES, _BATCH, _ROUNDS, _RATE = 10, 32, 16, 3, 0.001
_MOST_GAP = 0.02  # of the distance trained; Adam amplifies float32's rounding


class Bench:
    def __init__(self, news: Path, folder: Path) -> None:
        self._rows, self._folder = list(csv.reader(news.read_text().splitlines())), folder
        files = ["*.json", "*.txt", "model.safetensors"]
        self._source = snapshot_download(_MODEL, allow_patterns=files)
        go_offline(folder)

    def table(self, clients: int, first: int = 0) -> Path:
        with (path := self._folder / f"{clients}-{first}.csv").open("w", newline="") as file:
            (writer := csv.writer(file)).writerow(["client", "topic", "text"])
            for n, (topic, *texts) in enumerate(self._rows[first : first + clients * _SAMPLES]):
                writer.writerow([n // _SAMPLES, topic, " ".join(texts)])
        return path

    def fedlab(self, name: str, clients: int, *keys: str) -> tuple[Path, Cost]:
        out = self._folder / name
        keys = (
            *(
                "data=file",
                f"data.path={self.table(clients)}",
                "data.text=text",
                "data.label=topic",
            ),
            *("data.client=client", f"data.test_file={self.table(1, 5000)}", "eval.every=0"),
            *("model=pretrained", f"model.source={self._source}", f"train.batch_size={_BATCH}"),
            *("train.shuffle=false", f"train.lr={_RATE}", f"rounds={_ROUNDS}", f"out={out}", *keys),
        )
        return out, timed([*FEDLAB, "run", *keys], out=out)

    def peer(self, name: str, threads: int, start: Path) -> tuple[Path, Cost]:
        out = self._folder / f"{name}-{threads}"
        job = {"source": self._source, "table": self.table(_CLIENTS), "start": start / "adapter"}
        job |= {"out": out, "threads": threads, "clients": _CLIENTS, "batch": _BATCH}
        text = json.dumps(job | {"rounds": _ROUNDS, "rate": _RATE}, default=str)
        module = "experiments.benchmarks.peers.peft_loop"
        return out, timed([sys.executable, "-m", module, name, text], out=out)


def _adapter(out: Path) -> torch.Tensor:
    weights = load_file(out / "adapter" / "adapter_model.safetensors")
    return torch.cat([weights[name].flatten() for name in sorted(weights)])


def measure(bench: Bench) -> None:
    start = bench.fedlab("start", _CLIENTS, "train.lr=0", "rounds=1", "train.steps=1")[0]
    runs = {"fedlab": bench.fedlab("fedlab", _CLIENTS)}
    runs[f"PEFT loop, {available_cores()} threads"] = bench.peer("loop", available_cores(), start)
    runs |= {
        f"Flower, {n} for each actor": bench.peer("Flower", n, start)
        for n in {1, available_cores()}
    }
    ours = runs["fedlab"][0]
    titles = ("Seconds per round", "fedlab is faster by", "Peak MB", "Gap of the adapters")
    print_row("Simulator", *titles, heading=True)
    for name, (out, cost) in runs.items():
        gap = float(
            (_adapter(out) - _adapter(ours)).norm() / (_adapter(ours) - _adapter(start)).norm()
        )
        if not gap < _MOST_GAP:
            sys.exit(f"The adapter of {name} differs by {gap:.1e} of the distance trained.")
        seconds = seconds_per_round(out)
        cells = map(rounded, (seconds, seconds / seconds_per_round(ours), cost.megabytes))
        print_row(name, *cells, f"{gap:.0e}")
    sent, size = rows_of(ours)[0]["bytes_up"] / _CLIENTS, _adapter(ours).nbytes
    file = (ours / "adapter" / "adapter_model.safetensors").stat().st_size
    print(
        f"\nA client sends {sent:,.0f} bytes: {sent / size:.4f} times the adapter's numbers, and "
        f"{sent / file:.4f} times its file."
    )
    many = bench.fedlab("many", 50, "rounds=1")[1].megabytes
    for rows, count, keys in (("all their", 50, ("partition=iid", "clients=1")), ("one's", 1, ())):
        one = bench.fedlab(f"one-{count}", count, "rounds=1", *keys)[1].megabytes
        print(
            f"Peak MB: {many:.0f} with 50 clients, and {one:.0f} with one client that has {rows} "
            f"rows, or {many / one:.2f} times."
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Bench(Path(sys.argv[1]), Path(scratch)))
