"""A workload as an ordinary Flower app, with Flower's own FedAvg."""

import json
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import tomli_w
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from experiments.benchmarks.peers.task import Job, Task, write_outputs

_MODULE = "experiments.benchmarks.peers.flower"
client_app = ClientApp()
server_app = ServerApp()


@cache  # per actor, so that Flower's rounds pay for neither loading nor building
def _task(job: str) -> Task:
    return Task(Job(**json.loads(job)))


def _receive(message: Message, context: Context) -> tuple[Task, int]:
    task = _task(str(message.content.config_records["config"]["job"]))
    task.model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return task, int(context.node_config["partition-id"])


@client_app.train()
def _train(message: Message, context: Context) -> Message:
    (task, client), config = _receive(message, context), message.content.config_records["config"]
    task.train(client, int(str(config["server-round"])))
    count = MetricRecord({"num-examples": task.sizes[client]})
    content = RecordDict({"arrays": ArrayRecord(task.model.state_dict()), "metrics": count})
    return Message(content, reply_to=message)


@client_app.evaluate()
def _evaluate(message: Message, context: Context) -> Message:
    task, client = _receive(message, context)
    right, loss, samples = task.score(client)
    means = {"accuracy": right / max(samples, 1), "loss": loss / max(samples, 1)}
    scores = MetricRecord({**means, "num-examples": samples})
    return Message(RecordDict({"metrics": scores}), reply_to=message)


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    job, clock = str(context.run_config["job"]), list[float]()
    task = _task(job)
    clients, evaluates = task.workload.clients, task.workload.is_real
    strategy = FedAvg(
        fraction_evaluate=evaluates, min_train_nodes=clients, min_evaluate_nodes=clients * evaluates
    )
    result: Any = strategy.start(
        grid,
        ArrayRecord(task.model.state_dict()),
        task.job.rounds,
        train_config=ConfigRecord({"job": job}),
        evaluate_config=ConfigRecord({"job": job}),
        evaluate_fn=lambda *_: clock.append(time.perf_counter()),
    )
    task.model.load_state_dict(result.arrays.to_torch_state_dict())
    accuracy = result.evaluate_metrics_clientapp.get(task.job.rounds, {}).get("accuracy", 0.0)
    write_outputs(task.job.out, task.model, clock, accuracy)


def write_app(folder: Path, job: Job) -> Path:
    """For `flwr run` and `fedlab flower`."""
    app = {
        "publisher": "fedlab",
        "components": {"serverapp": f"{_MODULE}:server_app", "clientapp": f"{_MODULE}:client_app"},
        "config": {"job": json.dumps(vars(job))},
    }
    project = {"name": "stock", "version": "1.0.0", "description": "FedAvg", "license": ""}
    folder.mkdir()
    text = tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    (folder / "pyproject.toml").write_text(text)
    return folder


def main(job: str) -> None:
    """On Ray, with no SuperLink. Ray gives each actor as many threads as it has cores."""
    from flwr.simulation import run_simulation

    configured = ServerApp()

    @configured.main()
    def _configure(grid: Grid, context: Context) -> None:
        context.run_config["job"] = job
        server_app(grid, context)

    run_simulation(
        configured,
        import_module(_MODULE).client_app,  # pickled by name
        _task(job).workload.clients,
        backend_config={
            "client_resources": {"num_cpus": _task(job).job.threads, "num_gpus": 0.0},
            "init_args": {"address": "local", "include_dashboard": False, "log_to_driver": False},
        },
    )


if __name__ == "__main__":
    main(sys.argv[1])
