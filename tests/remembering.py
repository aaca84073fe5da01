"""A method whose clients report what they remember. Client 0 trains in rounds 1 and 4 only."""

import numpy as np
import torch

from fedlab.methods import Client, Method, Update
from strategies.fedavg import FedAvg


class Scheduled(FedAvg):
    def sample(self, server_round):
        return np.array([0] if server_round in (1, 4) else [1, 2])


class Remembering(Client):
    def initial_state(self, architecture):
        return {"rounds": torch.zeros((), dtype=torch.int64)}

    def train(self, cohort, received, state):
        model = cohort.copies(received.shared)
        scalars = self.fit(cohort, model) | {"total/remembered": state["rounds"]}
        return Update(scalars, model.weights, state={"rounds": 10 * state["rounds"] + cohort.round})


def build():
    return Method(Scheduled, Remembering)
