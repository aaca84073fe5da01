"""What our scikit-learn estimators share: saving without pickle."""

from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fedlab.core import saving

__all__: list[str] = []


class Saveable(BaseEstimator):  # type: ignore[misc]
    """An estimator whose fitted attributes are arrays, numbers and texts, in lists and dicts."""

    def save(self, path: saving.File) -> None:
        """Writes one safetensors file, which `load` reads."""
        saving.save(path, self._kind(), self._content())

    @classmethod
    def load(cls, path: saving.File) -> Self:
        return cls._from_content(saving.load(path, cls._kind()))

    def _to_bytes(self) -> bytes:
        return saving.to_bytes(self._kind(), self._content())

    def _content(self) -> dict[str, Any]:
        check_is_fitted(self)
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        return {"parameters": self.get_params(deep=False), "fitted": fitted}

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        estimator = cls(**content["parameters"])
        for name, value in content["fitted"].items():
            setattr(estimator, name, value)
        return estimator

    @classmethod
    def _kind(cls) -> str:
        """A user's subclass reads the files of our class."""
        return next(c.__name__ for c in cls.__mro__ if c.__module__.startswith("centralized."))
