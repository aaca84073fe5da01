"""FedAvg in Apple's pfl, in one process or several."""

import itertools
import json
import os
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from experiments.benchmarks.peers.task import Job, Task, write_outputs


def _join(job: Job, rank: int, processes: int) -> None:
    """What torchrun would do, without its start-up or its port on every interface."""
    os.environ |= {
        "TORCHELASTIC_RUN_ID": "benchmark",
        "RANK": str(rank),
        "WORLD_SIZE": str(processes),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    torch.distributed.init_process_group = partial(
        torch.distributed.init_process_group,
        init_method=f"file://{job.out}.meeting",
        rank=rank,
        world_size=processes,
    )


def _balanced(sizes: list[int], processes: int) -> list[int]:
    """pfl deals clients out in turn. Largest first and back and forth, that evens the loads."""
    order = np.argsort(sizes)[::-1].tolist()
    turns = [order[first : first + processes] for first in range(0, len(order), processes)]
    return [client for n, turn in enumerate(turns) for client in turn[:: -1 if n % 2 else 1]]


def _simulate(job: Job, rank: int, processes: int) -> None:
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    torch.set_num_threads(job.threads)
    task, clock, scores = Task(job), list[float](), torch.ones(3, dtype=torch.float64)
    workload, module, clients = task.workload, task.model, _balanced(task.sizes, processes)

    def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(module(x), y)

    # pfl's own evaluation would also score the training data, twice. The callback does less.
    vars(module).update(loss=loss, metrics=lambda x, y: {"samples": Weighted(len(y), 1)})

    def after_round(*_: Any, **__: Any) -> Any:
        if workload.is_real:
            own = [task.score(client) for client in clients[rank::processes]]
            torch.sum(torch.tensor(own, dtype=torch.float64), 0, out=scores)
            module.train()
            if processes > 1:
                torch.distributed.all_reduce(scores)
        clock.append(time.perf_counter())
        return False, Metrics()

    callback = TrainingProcessCallback()
    callback.after_central_iteration = after_round
    data = FederatedDataset(
        lambda client: Dataset(task.samples("train", client, len(clock)), user_id=str(client)),
        itertools.cycle(clients).__next__,
    )
    unequal = [WeightByDatapoints()] if len(set(task.sizes)) > 1 else []
    local = partial(torch.optim.SGD, momentum=workload.momentum)
    model = PyTorchModel(module, local, torch.optim.SGD(module.parameters(), lr=1.0))
    clock.append(time.perf_counter())
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=job.rounds,
            evaluation_frequency=10**6,
            train_cohort_size=len(clients),
            val_cohort_size=None,
        ),
        SimulatedBackend(data, None, postprocessors=unequal),
        model,
        NNTrainHyperParams(
            local_num_epochs=1,
            local_learning_rate=workload.lr,
            local_batch_size=workload.batch_size,
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[callback],
        send_metrics_to_platform=False,
    )
    if rank == 0:
        write_outputs(job.out, module, clock, float(scores[0] / scores[2]))


if __name__ == "__main__":
    _job, (_rank, _processes) = Job(**json.loads(sys.argv[1])), map(int, sys.argv[2:])
    if _processes > 1:
        _join(_job, _rank, _processes)
    _simulate(_job, _rank, _processes)
    if _processes > 1:
        torch.distributed.barrier()
        os._exit(0)  # gloo's threads now and then abort a process that exits in the usual way
