"""Holds a method's term in C to its torch form, so that a slip in either cannot train unseen."""

import torch

from fedlab.stacking.kernels.program import Program
from fedlab.stacking.model import Model
from fedlab.support.errors import InputError
from fedlab.training.cohort import Cohort
from fedlab.training.compiled_steps import Steps, take_steps
from fedlab.training.feature_term import LoadedTerm
from fedlab.training.gradients import gradients_of
from fedlab.training.objective import Objective

_SAMPLES = 16
_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-8}


def compare_forms(
    objective: Objective, term: LoadedTerm, program: Program, cohort: Cohort, model: Model
) -> None:
    """Compare one batch's losses and gradients in the first round here, and in rounds 2, 4, 8, ...

    A term is often zero until the server has something to send, so once would not do.
    """
    assert objective.term is not None
    function = term.function
    function.compared_first = function.compared_first or cohort.round
    is_due = cohort.round == function.compared_first or cohort.round.bit_count() == 1
    if objective.term.tested or not is_due:
        return
    if (batch := next(cohort.batches("train", _SAMPLES), None)) is None:
        return
    view = batch.view_of(model, training=True)
    losses, gradients = gradients_of(objective.loss, view, batch)
    steps, sums = (
        Steps.of(program, view, batch),
        {n: torch.zeros_like(w) for n, w in view.parameters.items()},
    )
    stacks = {"weights": view.all_weights, "sums": sums}
    totals = take_steps(program, "cross_entropy", steps, frozenset(sums), stacks, None, term)
    in_c = torch.cat([sums[name].flatten(1) for name in gradients], 1)
    in_torch = torch.cat([g.dense(sums[name]).flatten(1) for name, g in gradients.items()], 1)
    pairs = {
        "loss": ((torch.from_numpy(totals) / batch.counts.clamp(min=1))[:, None], losses[:, None]),
        "gradient": (in_c, in_torch),
    }
    for name, (found, wanted) in pairs.items():
        gaps = (found - wanted).norm(dim=1) / (wanted.norm(dim=1) + 1e-2)
        # The median, because rounding may switch a ReLU or a ranking for some client.
        if (gap := float(gaps.nanmedian())) > _TOLERANCES[losses.dtype]:
            function.fault = f"gives another {name} than its torch form, by {gap:.1e} of its size."
            raise InputError(f"{objective.term.source} {function.fault}")
