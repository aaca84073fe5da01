"""What a method is written with. docs/own-method.md explains each name."""

from fedlab.config.schema import BelowOne, Count, NonNegative, Positive, Share, Whole, Widths
from fedlab.config.schema import Section as Options
from fedlab.core.findings import Findings, Table
from fedlab.core.metrics import Metrics
from fedlab.core.payload import (
    Broadcast,
    Clients,
    Ragged,
    Replies,
    Tensors,
    first_rows,
    per_client,
    prefixed,
    under,
)
from fedlab.core.randomness import Stream
from fedlab.core.screening import require_layout
from fedlab.method import heads, low_rank, prototypes
from fedlab.method.asynchronous import AsynchronousStrategy
from fedlab.method.auxiliary import AuxiliaryModel
from fedlab.method.class_means import ClassMeansClient
from fedlab.method.client import Client, PersonalClient, Update, backpropagate
from fedlab.method.lookup import Method
from fedlab.method.lora import adapter_of, as_products, products_of
from fedlab.method.server_training import descend
from fedlab.method.strategy import Inspect, Strategy, only_sums, sums_ahead
from fedlab.models.architecture import Architecture
from fedlab.pieces.server_optimizers import (
    Adam,
    Momentum,
    Scale,
    ServerOptimizer,
    ServerTransform,
    Yogi,
)
from fedlab.setup import Setup
from fedlab.stacking.model import Model, Outputs
from fedlab.stacking.rescored import fill_unknown, rescored
from fedlab.support.errors import InputError
from fedlab.training.cohort import Batch, Cohort
from fedlab.training.feature_term import FeatureTerm
from fedlab.training.gradients import Gradients, as_gradients
from fedlab.training.losses import cross_entropy
from fedlab.training.objective import Objective

__all__ = [
    "Adam",
    "Architecture",
    "AsynchronousStrategy",
    "AuxiliaryModel",
    "Batch",
    "BelowOne",
    "Broadcast",
    "ClassMeansClient",
    "Client",
    "Clients",
    "Cohort",
    "Count",
    "FeatureTerm",
    "Findings",
    "Gradients",
    "InputError",
    "Inspect",
    "Method",
    "Metrics",
    "Model",
    "Momentum",
    "NonNegative",
    "Objective",
    "Options",
    "Outputs",
    "PersonalClient",
    "Positive",
    "Ragged",
    "Replies",
    "Scale",
    "ServerOptimizer",
    "ServerTransform",
    "Setup",
    "Share",
    "Strategy",
    "Stream",
    "Table",
    "Tensors",
    "Update",
    "Whole",
    "Widths",
    "Yogi",
    "adapter_of",
    "as_gradients",
    "as_products",
    "backpropagate",
    "cross_entropy",
    "descend",
    "fill_unknown",
    "first_rows",
    "heads",
    "low_rank",
    "only_sums",
    "per_client",
    "prefixed",
    "products_of",
    "prototypes",
    "require_layout",
    "rescored",
    "sums_ahead",
    "under",
]
