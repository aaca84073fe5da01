"""FML's client (Shen et al., 2020): a private model and the shared proxy teach each other.

    private:  alpha CE + (1 - alpha) KL(proxy || private)
    proxy:    beta  CE + (1 - beta)  KL(private || proxy)

Both step on each batch, from their old weights. At alpha=1 the private model trains as `local`.
"""

from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    AuxiliaryModel,
    Batch,
    Broadcast,
    Cohort,
    Gradients,
    Model,
    PersonalClient,
    Setup,
    Share,
    Tensors,
    Update,
    Widths,
    backpropagate,
)

__all__ = ["FMLClient"]


class FMLClient(PersonalClient):
    needs_classes, alternates = True, False

    class Options(methods.Options):
        proxy_hidden: Widths = [64]  # noqa: RUF012
        alpha: Share = 0.5
        beta: Share = 0.5

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        hidden = self.options.proxy_hidden
        self._proxy = AuxiliaryModel(
            setup, "mlp", hidden=hidden, key=f"method.proxy_hidden={hidden}"
        )
        self.averaged = self._proxy.architecture

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        proxies, options = self._proxy.copies(cohort, received.shared), self.options
        optimizer = self.local_optimizer(cohort, proxies)

        def mutual(private: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            proxy, lessons = batch.view_of(proxies), list[Tensor]()

            def private_loss(model: Model, batch: Batch) -> Tensor:
                lessons.append((outputs := model.outputs(batch.x)).logits.detach())
                taught = _divergence(1 - options.alpha, teacher, outputs.logits, batch)
                return options.alpha * self.task_loss(outputs, batch) + taught

            def proxy_loss(model: Model, batch: Batch) -> Tensor:
                taught = _divergence(1 - options.beta, lessons[0], logits := model(batch.x), batch)
                return options.beta * self.setup.task.batch_loss(logits, batch) + taught

            teacher = proxy(batch.x)
            result = backpropagate(private_loss)(private, batch)
            optimizer.step(proxy, backpropagate(proxy_loss)(proxy, batch)[1])
            return result

        return Update(self.fit_own(cohort, state, mutual), proxies.weights, state=state)


def _divergence(share: float, teacher: Tensor, pupil: Tensor, batch: Batch) -> Tensor:
    taught = teacher.log_softmax(-1)
    return batch.mean(share * (taught.exp() * (taught - pupil.log_softmax(-1))).sum(-1))
