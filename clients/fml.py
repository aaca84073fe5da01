"""FML's client (Shen et al., 2020): a private model and the shared proxy teach each other.

    private:  alpha CE + (1 - alpha) KL(proxy || private)
    proxy:    beta  CE + (1 - beta)  KL(private || proxy)

Both step on each batch, from their old weights. At alpha=1 the private model trains as `local`.
"""

from functools import partial

from torch import Tensor

from fedlab.client import PersonalClient, Update
from fedlab.config.schema import Share
from fedlab.models.proxy import ProxyOptions, proxy_architecture
from fedlab.payload import Broadcast, Tensors
from fedlab.setup import Setup
from fedlab.stacking.choose import choose_network
from fedlab.stacking.model import Model
from fedlab.training import optimizers
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.gradients import Gradients, backpropagate
from fedlab.training.losses import cross_entropy
from fedlab.training.schedules import scheduled

__all__ = ["FMLClient"]


class FMLClient(PersonalClient):
    regresses = alternates = False

    class Options(ProxyOptions):
        alpha: Share = 0.5
        beta: Share = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.averaged = proxy_architecture(setup, self.options)
        self._proxy = choose_network(self.averaged)

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        proxies = Model(self._proxy, cohort.copies(received.shared).weights, cohort.rng)
        options, train = self.options, scheduled(self.setup.config.train, cohort.round)
        memory = optimizers.blank_memory(train, proxies.parameters, (len(cohort),))

        def mutual(private: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            proxy, lessons = batch.view_of(proxies), list[Tensor]()
            result = backpropagate(partial(_pupil_loss, options.alpha, proxy(batch.x), lessons))(
                private, batch
            )
            _, gradients = backpropagate(partial(_pupil_loss, options.beta, lessons[0], []))(
                proxy, batch
            )
            optimizers.step(train, proxy.weights, gradients, memory)
            return result

        return Update(self.fit_own(cohort, state, mutual), proxies.weights, state=state)


def _pupil_loss(
    share: float, teacher: Tensor, record: list[Tensor], model: Model, batch: Batch
) -> Tensor:
    """Also records the pupil's logits, with which it teaches in turn."""
    logits, taught = model(batch.x), teacher.log_softmax(-1)
    record.append(logits.detach())
    divergence = (taught.exp() * (taught - logits.log_softmax(-1))).sum(-1)
    return batch.mean(share * cross_entropy(logits, batch.y) + (1 - share) * divergence)
