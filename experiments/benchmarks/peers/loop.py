"""FedAvg as a plain PyTorch loop."""

import json
import sys
import time

import torch

from experiments.benchmarks.peers.task import Job, Task, write_outputs


def main(job: Job) -> None:
    torch.set_num_threads(job.threads)
    task, accuracy = Task(job), 0.0
    live = task.model.state_dict()
    weights = {name: value.clone() for name, value in live.items() if value.is_floating_point()}
    clock, total = [time.perf_counter()], sum(task.sizes)
    for server_round in range(1, job.rounds + 1):
        sums = {name: torch.zeros_like(value) for name, value in weights.items()}
        for client, size in enumerate(task.sizes):
            task.train(client, server_round)
            for name, value in weights.items():
                sums[name].add_(live[name], alpha=size / total)
                live[name].copy_(value)
        weights = sums
        task.model.load_state_dict(weights, strict=False)
        if task.workload.is_real:
            right, _, samples = map(sum, zip(*map(task.score, range(len(task.sizes)))))
            accuracy = right / samples
        clock.append(time.perf_counter())
    write_outputs(job.out, task.model, clock, accuracy)


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])))
