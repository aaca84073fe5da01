"""A linear representation that several regression tasks share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from centralized.multitask.regressor import SharedRepresentationRegressor

__all__ = ["SharedRepresentationRegressor"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from centralized.multitask import regressor  # a federated run needs no scikit-learn

    return getattr(regressor, name)
