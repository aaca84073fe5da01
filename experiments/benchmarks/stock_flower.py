"""A workload under Flower's own FedAvg on Ray, with one actor per core. `speed` starts it."""

import json
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import save_file

from experiments.benchmarks.workloads import CLASSES, LEARNING_RATE, WORKLOADS, build

client_app = ClientApp()


@cache  # per actor, so that Flower's rounds pay for neither loading nor building
def _load(name: str, data: str) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    workload = WORKLOADS[name]
    torch.empty(7 << 20)  # freeing a large block stops glibc from trimming after every batch
    with np.load(data) as arrays:
        x, y = (torch.from_numpy(arrays[key]).unflatten(0, (workload.clients, -1)) for key in "xy")
    return build(workload.shape, CLASSES), x, y


@client_app.train()
def _train(message: Message, context: Context) -> Message:
    config: Any = message.content["config"]
    model, x, y = _load(config["workload"], config["data"])
    client, size = (
        int(context.node_config["partition-id"]),
        WORKLOADS[config["workload"]].batch_size,
    )
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for inputs, labels in zip(x[client].split(size), y[client].split(size)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    count = MetricRecord({"num-examples": y.shape[1]})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": count})
    return Message(content, reply_to=message)


def main(name: str, data: str, out: Path) -> None:
    """Writes the same two files that `speed` reads from a fedlab run."""
    from flwr.simulation import run_simulation

    workload, server_app = WORKLOADS[name], ServerApp()
    clock: list[float] = []

    @server_app.main()
    def _serve(grid: Grid, context: Context) -> None:
        result = FedAvg(fraction_evaluate=0, min_train_nodes=workload.clients).start(
            grid,
            ArrayRecord(build(workload.shape, CLASSES).state_dict()),
            workload.rounds,
            train_config=ConfigRecord({"workload": name, "data": data}),
            evaluate_fn=lambda *_: clock.append(time.perf_counter()),
        )
        out.mkdir()
        save_file(result.arrays.to_torch_state_dict(), out / "model.safetensors")
        rows = [json.dumps({"seconds": seconds}) for seconds in np.diff(clock)]
        (out / "metrics.jsonl").write_text("\n".join(rows))

    run_simulation(
        server_app,
        import_module("experiments.benchmarks.stock_flower").client_app,  # pickled by name
        workload.clients,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
            "init_args": {"address": "local", "include_dashboard": False, "log_to_driver": False},
        },
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
