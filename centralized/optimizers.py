"""What our torch optimizers share: saving without pickle."""

from torch.optim import Optimizer

from fedlab.core import saving
from fedlab.support.errors import InputError

__all__: list[str] = []


class SaveableOptimizer(Optimizer):
    _KIND: str

    def save(self, path: saving.File) -> None:
        """Writes `state_dict()` as one safetensors file. The model's weights are not in it."""
        saving.save(path, self._KIND, self.state_dict() | {"shapes": self._shapes()})

    def load(self, path: saving.File) -> None:
        """Into an optimizer that was made as the saved one was."""
        state = saving.load(path, self._KIND)
        if state.pop("shapes") != self._shapes():
            raise InputError(f"{path} is for another model: its parameters have other shapes.")
        try:
            self.load_state_dict(state)
        except ValueError as error:
            raise InputError(f"{path} is for another model: {error}") from None

    def _shapes(self) -> list[list[int]]:
        return [list(each.shape) for group in self.param_groups for each in group["params"]]
