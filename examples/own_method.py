"""FedProx in a file of its own.

fedlab run method=custom method.factory=examples/own_method.py:build method.mu=0.1
"""

from fedlab.methods import Client, Method, Options, Update, backpropagate
from strategies.fedavg import FedAvg


class ProxClient(Client):
    class Options(Options):  # each field becomes a key, such as method.mu
        mu: float = 0.01

    def train(self, cohort, received, state):
        # Many clients train at once: every weight and loss has the client as its first axis.
        def loss(model, batch):
            distance = sum(
                (weight - received.shared[name]).square().reshape(len(batch), -1).sum(1)
                for name, weight in model.parameters.items()
            )
            return self.loss(model, batch) + self.options.mu / 2 * distance

        model = cohort.copies(received.shared)
        scalars = self.fit(cohort, model, backpropagate(loss))
        return Update(scalars, model.weights)


def build():
    return Method(FedAvg, ProxClient)
