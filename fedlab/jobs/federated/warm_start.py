"""Refuses a warm start from weights that were trained on this run's held-out samples."""

from pathlib import Path
from typing import Any

import numpy as np

from fedlab.composing.federated import compose
from fedlab.config.overrides import flatten
from fedlab.config.schema import Config
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.models.build import members_of
from fedlab.models.weights import read_weights, weights_file
from fedlab.readers.dataset import Hashes
from fedlab.rounds.federation import Federation
from fedlab.runs import handed_out
from fedlab.runs.folder import RunFolder
from fedlab.runs.inputs import INPUTS, Inputs
from fedlab.runs.sources import checksums
from fedlab.support.errors import InputError, listing
from fedlab.support.user_code import is_given
from fedlab.tasks.lookup import load_data

_HELD_OUT = {"test": "test samples", "val": "validation samples"}
_DECIDE_THE_SPLIT = ("data", "partition", "clients", "seed", "protocol", "dtype")
_COARSE = 0.02  # the share of held-out samples with an equal in training, if that is natural
_VOUCH = "If you know that they were not, set eval.check_warm_start=false."
_UNKNOWN = f"so fedlab cannot tell whether they were trained on the held-out samples. {_VOUCH}"


class WarmStart:
    """The earlier runs that the first weights come from, each held against this run's data."""

    def __init__(self, federation: Federation) -> None:
        self._federation, self._config = federation, federation.setup.config
        self._seen = list[Hashes]()  # of the samples on which those runs trained

    def check(self) -> None:
        setup = self._federation.setup
        for member, architecture in zip(members_of(self._config.model), setup.architectures):
            folders = []
            if name := getattr(member, "weights", None):
                about, folder = read_weights(name)[1], _folder_of(name)
                _require_same_order("classes", about.get("classes") or [], setup.classes)
                folders = [folder] * ("round" in about)
                if folders and (folder / INPUTS).exists():
                    self._compare_columns(Inputs.read(folder).profile)
            elif member.has_own_start:
                folders = handed_out.runs_behind(architecture.frozen | architecture.weights)
            for folder in folders if self._config.eval.check_warm_start else ():
                if not (lineage := _lineage(folder)):
                    raise InputError(
                        f"The first weights come from a run whose folder is not at {folder}, "
                        f"{_UNKNOWN} Otherwise name them inside their run folder."
                    )
                for earlier in lineage:
                    self._check(earlier)

    def _compare_columns(self, then: Profile | None) -> None:
        if not (then and (now := self._federation.setup.profile)):
            return
        _require_same_order("inputs", then.inputs, now.inputs)
        before = {feature.name: feature.moments for feature in then.features}
        changed = sorted(set(now.inputs) - set(then.inputs)) or [
            feature.name
            for feature in now.features
            if (old := before.get(feature.name))
            and abs(old.mean - feature.moments.mean) > old.spread / 2
        ]
        if changed:
            self._federation.notes.append(
                f"The first weights were trained with other names or means of {listing(changed)}. "
                "This run standardises its own rows, so it must learn those inputs anew."
            )

    def remember(self, folder: Path) -> None:
        """Keep what no later run could read again, in case it starts from this one."""
        for architecture in self._federation.setup.architectures:
            handed_out.remember(architecture.frozen | architecture.weights, None)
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
                f"give {listing(_other_keys(then, self._config.as_dict()))}. Otherwise start from "
                "new weights."
            )
        trained = None
        if isinstance(data, FederatedData) and data.identities("test"):
            trained = _trained_on(earlier, self._config)
        elif not is_same and _data_keys(then).data_is_public:
            return  # public data, which is no site's own
        if trained is None:
            if is_same:
                return
            cause = "Its samples cannot be compared with this run's"
            if path := then["data"].get("path"):
                cause = f"Its data at {path} has changed or is out of reach"
            raise InputError(
                f"{source}. {cause}, {_UNKNOWN} They were not if that run had a test set of its "
                "own, which this one keeps."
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


def _require_same_order(what: str, then: list[str], now: list[str]) -> None:
    if then != now and sorted(then) == sorted(now):
        raise InputError(f"model.weights has the {what} in the order {listing(then)}.")


def _folder_of(name: str) -> Path:
    folder = weights_file(name).parent
    return folder.parent if folder.name == "personal" else folder


def _other_keys(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Return the earlier run's values of the keys that make this one split otherwise."""
    seed, theirs, ours = _split_keys(then)[0], dict(flatten(then)), dict(flatten(now))
    keys = ["data.test", "data.validation", "data.group", "data.time", "data.max_test"]
    keys += ["eval.unseen_clients", "clients", "partition.name"]
    keys = [key for key in keys if key in theirs and theirs[key] != ours.get(key)]
    found = [f"{key.removesuffix('.name')}={theirs[key]}" for key in keys]
    found += [f"partition.seed={seed}"] * (seed != _split_keys(now)[0])
    return found or ["that run's keys for the data and the clients"]


def _lineage(folder: Path | None) -> list[RunFolder]:
    """Return the run in this folder, the run that it started from, and so on."""
    found = list[RunFolder]()
    while folder and folder.resolve() not in [each.path.resolve() for each in found]:
        if "clients" not in (run := RunFolder(folder)).read_summary():
            break
        found.append(run)
        name = run.read_config()["model"].get("weights")
        folder = _folder_of(name) if name else None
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
    counts, own = [0], np.concatenate([trained[:0], *data.identities("train")])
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
