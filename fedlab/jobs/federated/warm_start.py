"""Refuses a warm start from weights that were trained on this run's held-out samples."""

from pathlib import Path
from typing import Any

import numpy as np

from fedlab.composing.federated import compose
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData
from fedlab.models.build import members_of
from fedlab.models.weights import read_weights, weights_file
from fedlab.readers.dataset import Hashes
from fedlab.rounds.federation import Federation
from fedlab.runs import handed_out
from fedlab.runs.folder import RunFolder
from fedlab.runs.sources import checksums
from fedlab.support.errors import InputError, listing
from fedlab.support.user_code import is_given
from fedlab.tasks.lookup import load_data

_HELD_OUT = {"test": "test samples", "val": "validation samples"}
_DECIDE_THE_SPLIT = ("data", "partition", "clients", "seed", "protocol", "dtype")
_COARSE = 0.02  # the share of held-out samples with an equal in training, if that is natural
_VOUCH = "If you know that they were not, set eval.check_warm_start=false."


class WarmStart:
    """The earlier runs that the first weights come from, each held against this run's data."""

    def __init__(self, federation: Federation) -> None:
        self._federation, self._config = federation, federation.setup.config
        self._seen = list[Hashes]()  # of the samples on which those runs trained

    def check(self) -> None:
        setup = self._federation.setup
        for member, architecture in zip(members_of(self._config.model), setup.architectures):
            folder = None
            if name := getattr(member, "weights", None):
                classes, folder = read_weights(name)[1], weights_file(name).parent
                if classes and classes != setup.classes and set(classes) == set(setup.classes):
                    raise InputError(
                        f"model.weights has the classes in the order {listing(classes)}."
                    )
            elif member.has_own_start:
                folder = handed_out.run_behind(architecture.state_dict(architecture.weights))
            if self._config.eval.check_warm_start:
                for earlier in _lineage(folder):
                    self._check(earlier)

    def remember(self, folder: Path) -> None:
        """Keep what no later run could read again, in case it starts from this one."""
        data = self._federation.census
        is_lost = self._seen or is_given(getattr(self._config.data, "factory", ""))
        if is_lost and isinstance(data, FederatedData) and (own := data.identities("train")):
            handed_out.remember_samples(folder, _data_of(data), np.concatenate(own + self._seen))

    def _check(self, earlier: RunFolder) -> None:
        then, summary = earlier.read_config(), earlier.read_summary()
        data, source = self._federation.census, f"The first weights come from {earlier.path}"
        is_same = self._has_the_same_data(then, summary)
        if is_same and (seen := _held_out_anew(self._federation, then, summary)):
            raise InputError(
                f"{source}, which trained on some of this run's {seen}. To hold out the same ones, "
                f"give partition.seed={_split_keys(then)[0]} and that run's keys for the data and "
                "the clients. Otherwise start from new weights."
            )
        trained = None
        if isinstance(data, FederatedData) and data.identities("test"):
            trained = _trained_on(earlier, self._config)
        elif not is_same and _data_keys(then).data_is_public:
            return  # public data, which is no site's own
        if trained is None:
            if is_same:
                return
            raise InputError(
                f"{source}. fedlab cannot read that run's data beside this run's, so it cannot "
                f"tell whether they were trained on this run's held-out samples. {_VOUCH}"
            )
        assert isinstance(data, FederatedData)
        self._seen.append(trained)
        for split in filter(data.splits.__contains__, _HELD_OUT):
            if count := _count_known(data, split, trained):
                raise InputError(
                    f"{source}, which trained on some of this run's {_HELD_OUT[split]}: at least "
                    f"{count} of them, or their groups, were in its data. Leave those out, or "
                    f"start from new weights. {_VOUCH}"
                )

    def _has_the_same_data(self, then: dict[str, Any], summary: dict[str, Any]) -> bool:
        config, data = self._config, self._federation.census
        if then["data"]["name"] != config.data.name:
            return False
        if own := getattr(data, "checksum", ""):
            return bool(own == summary.get("data_checksum"))
        if config.data_is_public or not config.data_is_on_nodes:
            return _files(checksums(config)) == _files(summary.get("sources", {}))
        # The server sees no file of a node's, only how many samples it has.
        sizes = sum(self._federation.setup.sizes.values())
        splits = ("train", *_HELD_OUT)
        theirs = [sum(client.get(split, 0) for split in splits) for client in summary["clients"]]
        return bool(np.array_equal(sizes, theirs))


def _lineage(folder: Path | None) -> list[RunFolder]:
    """Return the run in this folder, the run that it started from, and so on."""
    found = list[RunFolder]()
    while folder and folder.resolve() not in [each.path.resolve() for each in found]:
        if "clients" not in (run := RunFolder(folder)).read_summary():
            break
        found.append(run)
        name = run.read_config()["model"].get("weights")
        folder = weights_file(name).parent if name else None
    return found


def _trained_on(earlier: RunFolder, config: Config) -> Hashes | None:
    """Return the hashes of a run's training samples, unless its data is gone or has changed."""
    saved, summary = earlier.read_config(), earlier.read_summary()
    then = summary.get("data_checksum", "") + summary.get("test_set", "")
    if (known := handed_out.samples_behind(earlier.path, then)) is not None:
        return known
    factory = saved["data"].get("factory")
    if factory and (is_given(factory) or factory != getattr(config.data, "factory", None)):
        return None  # reading weights must run no code that this run does not name too
    try:
        if _files(checksums(keys := _data_keys(saved))) != _files(summary.get("sources", {})):
            return None
        data = load_data(keys)
    except InputError:
        return None
    hashes = data.identities("train")
    return np.concatenate(hashes) if hashes and then in ("", _data_of(data)) else None


def _data_keys(saved: dict[str, Any]) -> Config:
    """Return a config with a run's data and split, and the defaults for all else."""
    keys = {key: saved[key] for key in _DECIDE_THE_SPLIT}
    return compose([], keys | {"eval": {"unseen_clients": saved["eval"].get("unseen_clients", 0)}})


def _data_of(data: FederatedData) -> str:
    return data.checksum + data.test_set


def _count_known(data: FederatedData, split: str, trained: Hashes) -> int:
    counts, own = [0], np.concatenate(data.identities("train"))
    for held in data.identities(split):
        held = held[held != 0]  # 0 is no group
        is_natural = np.isin(held, own)  # the split has let these stay, as equal by chance
        if is_natural.sum() <= _COARSE * len(held):
            counts.append(int(np.isin(held[~is_natural], trained).sum()))
    return max(counts)


def _files(sources: dict[str, str]) -> dict[str, str]:
    keys = sources.keys() & {"data.path", "data.test_file"}
    return {key: sources[key].rpartition("@")[2] for key in keys}


def _held_out_anew(federation: Federation, then: dict[str, Any], summary: dict[str, Any]) -> str:
    """Return which of this run's held-out samples the earlier run did not hold out too."""
    config, data = federation.setup.config, federation.census
    (seed, clients, share), now = _split_keys(then), _split_keys(config.as_dict())
    draws_its_test_set = hasattr(config.data, "test") and "data.test" not in data.idle_keys
    ours, theirs = getattr(data, "test_set", ""), summary.get("test_set", "")
    if draws_its_test_set and (ours != theirs if ours and theirs else seed != now[0]):
        return "test samples"
    if now[2] and now != (seed, clients, share):
        return "validation samples"
    unseen = config.eval.unseen_clients
    if unseen and (now[:2], unseen) != ((seed, clients), then["eval"].get("unseen_clients")):
        return "unseen clients"
    return ""


def _split_keys(settings: dict[str, Any]) -> tuple[int, object, float]:
    """Return the split's seed, all that decides the clients, and the share for validation."""
    partition = dict(settings["partition"])
    seed = settings["seed"] if (own := partition.pop("seed")) is None else own
    return seed, (partition, settings["clients"]), settings["data"].get("validation", 0)
