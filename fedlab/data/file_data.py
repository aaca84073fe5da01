"""`data=file`: the user's own table, arrays or images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedlab.config.schema import Config
from fedlab.data.keys import FileData
from fedlab.data.own_files import load_own_files
from fedlab.data.public_schema import HELP, PublicSchema
from fedlab.readers.dataset import Dataset, OwnData, Samples
from fedlab.support.errors import InputError, listing


class OwnFiles(FileData):
    def load(
        self, config: Config, own: OwnData | None, real_targets: bool
    ) -> tuple[Dataset, PublicSchema | None, list[str]]:
        public = PublicSchema.read(Path(self.schema)) if self.schema else None
        if real_targets and self.task not in ("auto", "regression"):
            raise InputError("This method predicts numbers. Leave out data.task.")
        task = "regression" if real_targets else self.task
        if public and task == "auto" and len(self.labels) < 2 and (self.label or not self.is_text):
            task = "classification" if public.classes else "regression"
        keys, path = self, Path(str(self.path))
        test = Path(self.test_file) if self.test_file else None
        if own:
            path, test = own.path, own.test_file
            keys = self.on_node(own)
        side = getattr(config.model, "image_side", lambda: None)
        dataset, notes = load_own_files(path, test, keys, task, public, config.protocol, side)
        if real_targets and dataset.layout:
            raise InputError("This method predicts one number for each sample.")
        dataset = as_one_client(dataset, own) if own else dataset
        if config.privacy.name != "none" and config.protocol > 1:
            self._require_public_shapes(dataset, public)
        return public.conformed(dataset) if public else dataset, public, notes

    def _require_public_shapes(self, dataset: Dataset, public: PublicSchema | None) -> None:
        """Under privacy, nothing that a single site's data could change may shape the model."""
        if not public and (dataset.columns is not None or dataset.has_classes):
            raise InputError(HELP)
        if dataset.scale != 1 and not self.channels:
            raise InputError(
                "Under privacy, set data.channels to 1 or 3, or one site could decide it."
            )


def as_one_client(dataset: Dataset, own: OwnData) -> Dataset:
    if len(dataset.clients or ()) > 1:
        raise InputError(
            f"{own.path} holds the clients {listing(dataset.clients or ())}. A node's file should "
            "hold its own rows alone."
        )

    def owned(samples: Samples) -> Samples:
        return replace(samples, client=np.full(len(samples.y), own.client))

    train, test = owned(dataset.train), dataset.test and owned(dataset.test)
    return replace(dataset, train=train, test=test, clients=[str(c) for c in range(own.clients)])
