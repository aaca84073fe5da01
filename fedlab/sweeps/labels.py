"""What each row of a comparison is called."""

from fedlab.config import catalog
from fedlab.sweeps.grouping import Group, by_importance, identity

_FILES = (".factory", ".path", ".test_file", ".schema", ".weights", ".loss", ".update", ".metrics")


def label(group: Group, everyone: list[Group]) -> str:
    """The method, and whatever differs among the runs that have that key for the same reason."""
    return " ".join(words_of(group, everyone))


def title(words: list[str]) -> str:
    """The same with the method's proper name, as in FedAvg (clients=10)."""
    method, *keys = words
    if method in catalog.names("method"):
        method = catalog.entry("method", method).get("title", method)
    return f"{method} ({', '.join(keys)})" if keys else method


def words_of(group: Group, everyone: list[Group]) -> list[str]:
    words = [group.settings["method.name"]]
    for key, value in by_importance(group.settings):
        if key.endswith(_FILES) and "@" in str(value):
            value = _shortened(key, value, everyone)
        if key == "method.factory":
            stem = value.replace(".py:build", "")
            words[0] = f"{stem}.py" if stem in catalog.names("method") else stem
        elif key != "method.name" and _varies(key, group, everyone):
            text = value if isinstance(value, str) else identity(value)
            words.append(f"{key.removesuffix('.name')}={text}")
    return words


def _varies(key: str, group: Group, everyone: list[Group]) -> bool:
    choice = f"{key.partition('.')[0]}.name"
    chosen = group.settings.get(choice)
    peers = (each for each in everyone if key == choice or each.settings.get(choice) == chosen)
    # Release 0.1.0 lacks some keys, and has another default quorum. Its protocol says as much.
    peers = (
        peer
        for peer in peers
        if peer.settings["protocol"] == group.settings["protocol"]
        or (key in peer.settings and key != "round.quorum")
    )
    return len({identity(peer.settings.get(key)) for peer in peers}) > 1


def _shortened(key: str, source: str, everyone: list[Group]) -> str:
    """A file's checksum is shown only where its name is not enough."""
    name, sources = source.rpartition("@")[0], {str(each.settings.get(key)) for each in everyone}
    return source if sum(each.startswith(f"{name}@") for each in sources) > 1 else name
