"""FedKD's client (Wu et al., 2022): a private teacher t and a shared student s teach each other.

    t descends CE_t + (KL(s || t) + MSE(z_t, R z_s)) / c,    with c = CE_t + CE_s

s descends the mirror image, and the private map R the MSE. The other model and c are held fixed.
The student's update travels as truncated SVDs.
"""

import torch
from torch import Tensor

from fedlab import methods
from fedlab.methods import (
    Architecture,
    AuxiliaryModel,
    Batch,
    Broadcast,
    Cohort,
    Count,
    Gradients,
    Model,
    PersonalClient,
    Setup,
    Share,
    Tensors,
    Update,
    backpropagate,
    low_rank,
    prototypes,
)

__all__ = ["FedKdClient"]

_LEAST_LOSS, _LONGEST = 0.1, 10  # c tends to 0 on an easy client; the norm of R's gradient


class FedKdClient(PersonalClient):
    needs_classes, alternates = True, False

    class Options(methods.Options):
        student_width: Count = 64
        first_energy: Share = 0.95
        last_energy: Share = 0.98
        ramp: Count = 100  # rounds

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = self.options.student_width
        self._student = AuxiliaryModel(
            setup, "mlp", hidden=[width], key=f"method.student_width={width}"
        )
        self._map = torch.eye(width, prototypes.feature_width(setup)).to(setup.like)

    def initial_state(self, architecture: Architecture) -> Tensors:
        return super().initial_state(architecture) | {"map": self._map}

    def train(self, cohort: Cohort, received: Broadcast, state: Tensors) -> Update:
        students, keys = self._student.copies(cohort, received.shared), self.options
        optimizer = self.local_optimizer(cohort, students)

        def mutual(teacher: Model, batch: Batch) -> tuple[Tensor, Gradients]:
            student, r = batch.view_of(students), state["map"][: len(batch)]
            s, seen = student.outputs(batch.x, activated=True), list[Tensor]()
            labelled = self.setup.task.batch_loss(s.logits, batch)

            def teachers(model: Model, batch: Batch) -> Tensor:
                own = self.task_loss(t := model.outputs(batch.x, activated=True), batch)
                c = (own.detach() + labelled).clamp(min=_LEAST_LOSS)
                seen[:] = t.logits.detach(), t.features.detach(), c
                return own + _taught(t.logits, t.features, s.logits, s.features @ r, batch) / c

            def students_own(model: Model, batch: Batch) -> Tensor:
                logits, z = model.with_features(batch.x, activated=True)
                taught = _taught(logits, z @ r, seen[0], seen[1], batch) / seen[2]
                return self.setup.task.batch_loss(logits, batch) + taught

            result = backpropagate(teachers)(teacher, batch)
            optimizer.step(student, backpropagate(students_own)(student, batch)[1])
            errors = (s.features @ r - seen[1]) * (batch.shares / seen[2][:, None])[..., None]
            slope = 2 / r.shape[2] * s.features.mT @ errors
            r -= optimizer.options.lr * slope.renorm(2, 0, _LONGEST)
            return result

        scalars, done = self.fit_own(cohort, state, mutual), min(1, (cohort.round - 1) / keys.ramp)
        energy = keys.first_energy + done * (keys.last_energy - keys.first_energy)
        biases = {name: w for name, w in students.weights.items() if w.ndim == 2}
        changes = {n: w - received.shared[n] for n, w in students.weights.items() if w.ndim == 3}
        packed = {name: low_rank.pack(change, energy) for name, change in changes.items()}
        return Update(scalars, biases, packed, state)


def _taught(
    logits: Tensor, z: Tensor, their_logits: Tensor, their_z: Tensor, batch: Batch
) -> Tensor:
    theirs = their_logits.log_softmax(-1)
    divergence = (theirs.exp() * (theirs - logits.log_softmax(-1))).sum(-1)
    return batch.mean(divergence + (z - their_z).square().mean(-1))
