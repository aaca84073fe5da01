"""FedAvg on an adapter as people write it with PEFT: in a plain loop, or with Flower on Ray."""

import csv
import json
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import save_file

client_app = ClientApp()
Weights = dict[str, torch.Tensor]


class Site:
    """`job` names the model, the first adapter, and a table with client, topic and text."""

    def __init__(self, job: dict[str, Any]) -> None:
        torch.set_num_threads(job["threads"])
        tokenizer = transformers.AutoTokenizer.from_pretrained(job["source"])
        rows = list(csv.DictReader(Path(job["table"]).read_text().splitlines()))
        topics = sorted({row["topic"] for row in rows})
        loader = transformers.AutoModelForSequenceClassification
        base = loader.from_pretrained(job["source"], num_labels=len(topics))
        self.model = peft.PeftModel.from_pretrained(base, job["start"], is_trainable=True).eval()
        self._rate, self._batches = job["rate"], [list[Any]() for _ in range(job["clients"])]
        for first in range(0, len(rows), job["batch"]):
            own = rows[first : first + job["batch"]]
            batch = tokenizer([row["text"] for row in own], padding=True, return_tensors="pt")
            labels = torch.tensor([topics.index(row["topic"]) for row in own])
            self._batches[int(own[0]["client"])].append(dict(batch, labels=labels))

    def weights(self) -> Weights:
        return {n: w.clone() for n, w in peft.get_peft_model_state_dict(self.model).items()}

    def train(self, client: int, weights: Weights) -> Weights:
        peft.set_peft_model_state_dict(self.model, dict(weights))
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer = torch.optim.Adam(trained, self._rate, foreach=True)
        for batch in self._batches[client]:
            optimizer.zero_grad()
            self.model(**batch).loss.backward()
            optimizer.step()
        return self.weights()


@cache  # per actor
def _site(job: str) -> Site:
    return Site(json.loads(job))


@client_app.train()
def _train(message: Message, context: Context) -> Message:
    site = _site(str(message.content.config_records["config"]["job"]))
    received = message.content.array_records["arrays"].to_torch_state_dict()
    arrays = ArrayRecord(site.train(int(context.node_config["partition-id"]), received))
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)


def _in_a_loop(text: str) -> None:
    job, weights, clock = json.loads(text), _site(text).weights(), [time.perf_counter()]
    for _ in range(job["rounds"]):
        sent = [_site(text).train(client, weights) for client in range(job["clients"])]
        weights = {name: torch.stack([own[name] for own in sent]).mean(0) for name in weights}
        clock.append(time.perf_counter())
    _write(job, weights, clock)


def _with_flower(text: str) -> None:
    from flwr.simulation import run_simulation

    job, clock, server = json.loads(text), list[float](), ServerApp()

    @server.main()
    def _serve(grid: Grid, context: Context) -> None:
        result = FedAvg(fraction_evaluate=0, min_train_nodes=job["clients"]).start(
            *(grid, ArrayRecord(_site(text).weights()), job["rounds"]),
            train_config=ConfigRecord({"job": text}),
            evaluate_fn=lambda *_: clock.append(time.perf_counter()),
        )
        _write(job, result.arrays.to_torch_state_dict(), clock)

    backend: Any = {
        "client_resources": {"num_cpus": job["threads"], "num_gpus": 0.0},
        "init_args": {"address": "local", "include_dashboard": False, "log_to_driver": False},
    }
    by_name = import_module("experiments.benchmarks.peers.peft_loop").client_app
    run_simulation(server, by_name, job["clients"], backend_config=backend)


def _write(job: dict[str, Any], weights: Weights, clock: list[float]) -> None:
    (folder := Path(job["out"], "adapter")).mkdir(parents=True)
    save_file(weights, folder / "adapter_model.safetensors")
    rows = (json.dumps({"seconds": end - start}) for start, end in zip(clock, clock[1:]))  # noqa: RUF007
    (folder.parent / "metrics.jsonl").write_text("\n".join(rows))


if __name__ == "__main__":
    {"loop": _in_a_loop, "Flower": _with_flower}[sys.argv[1]](sys.argv[2])
