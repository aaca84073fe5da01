"""A workload as an ordinary Flower app, with Flower's own FedAvg."""

import json
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import save_file

from experiments.benchmarks.workloads import CLASSES, LEARNING_RATE, WORKLOADS, build

_MODULE = "experiments.benchmarks.stock_flower"
_RUN_CONFIG = ("workload", "data", "out")
client_app = ClientApp()
server_app = ServerApp()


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


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    """Writes the same two files that the benchmarks read from a fedlab run."""
    name, data, out = (str(context.run_config[key]) for key in _RUN_CONFIG)
    workload, clock = WORKLOADS[name], list[float]()
    result = FedAvg(fraction_evaluate=0, min_train_nodes=workload.clients).start(
        grid,
        ArrayRecord(build(workload.shape, CLASSES).state_dict()),
        workload.rounds,
        train_config=ConfigRecord({"workload": name, "data": data}),
        evaluate_fn=lambda *_: clock.append(time.perf_counter()),
    )
    Path(out).mkdir()
    save_file(result.arrays.to_torch_state_dict(), Path(out, "model.safetensors"))
    rows = [json.dumps({"seconds": seconds}) for seconds in np.diff(clock)]
    Path(out, "metrics.jsonl").write_text("\n".join(rows))


def write_app(folder: Path, name: str, data: Path, out: Path) -> Path:
    """For `flwr run` and `fedlab flower`."""
    app = {
        "publisher": "fedlab",
        "components": {"serverapp": f"{_MODULE}:server_app", "clientapp": f"{_MODULE}:client_app"},
        "config": dict(zip(_RUN_CONFIG, (name, str(data), str(out)))),
    }
    project = {"name": "stock", "version": "1.0.0", "description": "FedAvg", "license": ""}
    folder.mkdir()
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_text(text)
    return folder


def main(name: str, data: str, out: str) -> None:
    """On Ray, with one actor per core and no SuperLink."""
    from flwr.simulation import run_simulation

    configured = ServerApp()

    @configured.main()
    def _configure(grid: Grid, context: Context) -> None:
        context.run_config.update(zip(_RUN_CONFIG, (name, data, out)))
        server_app(grid, context)

    run_simulation(
        configured,
        import_module(_MODULE).client_app,  # pickled by name
        WORKLOADS[name].clients,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
            "init_args": {"address": "local", "include_dashboard": False, "log_to_driver": False},
        },
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
