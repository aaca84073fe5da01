"""FedNova's server (Wang et al., 2020): each update is divided by the local work behind it.

    w <- w + (sum p_i A_i) sum p_i (v_i - w) / A_i

A_i is the summed weight of client i's gradients in its update, which is its steps without momentum.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fedlab.methods import Metrics, Replies, per_client
from strategies.fedavg import FedAvg

__all__ = ["FedNova"]


class FedNova(FedAvg):
    averages = False  # the steps would reach the model past any clipping or noise

    def aggregate(self, replies: Iterable[Replies]) -> Metrics:
        w, rho, works = self.model, self.setup.config.train.momentum, list[float]()

        def normalised() -> Iterator[Replies]:
            for stack in replies:
                tau = stack.scalars["steps"].double().clamp(min=1)
                a = (tau - rho * (1 - rho**tau) / (1 - rho)) / (1 - rho)
                works.append(float((stack.examples * a).sum()))
                v = {name: stack.arrays[name] for name in self.averaged.trainable}
                v = {n: w[n] + (v[n] - w[n]) / per_client(a, v[n]) for n in v}
                yield replace(stack, arrays=stack.arrays | v)

        mean = self.average(normalised(), w)
        effective = sum(works) / self.total("num-examples")
        self.model = mean | {n: w[n].lerp(mean[n], effective) for n in self.averaged.trainable}
        return {}
