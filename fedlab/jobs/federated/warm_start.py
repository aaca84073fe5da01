"""Holds a warm start against the run that its weights come from."""

from typing import Any

from fedlab.models.build import members_of
from fedlab.models.weights import read_weights, weights_file
from fedlab.rounds.federation import Federation
from fedlab.runs import handed_out
from fedlab.runs.folder import RunFolder
from fedlab.runs.sources import checksums
from fedlab.support.errors import InputError, listing


def warm_start_notes(federation: Federation) -> list[str]:
    """Raise if the weights mean other classes, or were trained on this run's held-out samples."""
    setup, notes = federation.setup, []
    for member, architecture in zip(members_of(setup.config.model), setup.architectures):
        folder = None
        if name := getattr(member, "weights", None):
            classes, folder = read_weights(name)[1], weights_file(name).parent
            if classes and classes != setup.classes and sorted(classes) == sorted(setup.classes):
                raise InputError(f"model.weights has the classes in the order {listing(classes)}.")
        elif member.has_own_start:
            folder = handed_out.run_behind(architecture.state_dict(architecture.weights))
        if folder and "clients" in RunFolder(folder).read_summary():
            notes += _check_the_split(federation, RunFolder(folder))
    return notes


def _check_the_split(federation: Federation, earlier: RunFolder) -> list[str]:
    config, summary, then = federation.setup.config, earlier.read_summary(), earlier.read_config()
    if then["data"]["name"] != config.data.name or not (
        seen := _held_out_anew(federation, then, summary)
    ):
        return []
    ours = checksums(config).get("data.path", "").rpartition("@")[2]
    theirs = summary.get("sources", {}).get("data.path", "").rpartition("@")[2]
    if own := getattr(federation.census, "checksum", ""):
        ours, theirs = own, summary.get("data_checksum")
    advice = (
        f"To hold out the same ones, give partition.seed={_split_keys(then)[0]} and that run's "
        "keys for the data and the clients. Otherwise start from new weights."
    )
    leak = f"trained on some of this run's {seen}. {advice}"
    if config.data_is_public or (ours and ours == theirs):
        raise InputError(f"The first weights come from the run in {earlier.path}, which {leak}")
    return [f"If the run in {earlier.path} had any of this data, the first weights were {leak}"]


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
