"""What is known before a report is read."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.prose import key_of
from fedlab.errors import InputError

KINDS = ("technique", "mitigation", "software", "actor", "campaign", "advisory")
REMEDIES = ("control", "fix", "tool")


@dataclass(frozen=True)
class Entry:
    kind: str
    id: str
    name: str
    description: str = ""
    aliases: tuple[str, ...] = ()
    tactics: tuple[str, ...] = ()
    # The ids of what it uses, mitigates, is attributed to or carries out.
    techniques: tuple[str, ...] = ()
    software: tuple[str, ...] = ()
    actors: tuple[str, ...] = ()
    mitigations: tuple[str, ...] = ()
    cves: tuple[str, ...] = ()
    indicators: tuple[str, ...] = ()
    sponsor: str = ""
    country: str = ""
    victims: tuple[str, ...] = ()
    sectors: tuple[str, ...] = ()
    action: str = ""  # what to do about it
    links: tuple[str, ...] = ()

    @classmethod
    def of(cls, kind: str, fields: Mapping[str, Any]) -> "Entry":
        own: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        return cls(kind, **{k: v for k, v in own.items() if k in cls.__dataclass_fields__})

    def joined(self, other: "Entry") -> "Entry":
        """With what only `other` knows, and its name as an alias."""
        own, theirs = vars(self), vars(other) | {"aliases": (other.name, *other.aliases)}
        fields: Any = {
            name: tuple(dict.fromkeys(value + theirs[name]))
            if isinstance(value, tuple)
            else value or theirs[name]
            for name, value in own.items()
        }
        return Entry(**fields)


class Example(NamedTuple):
    text: str
    label: str


@dataclass(frozen=True, repr=False)
class KnowledgeBase:
    """`sentences` are labelled with a technique's id, and `vectors` with a CVSS vector."""

    entries: tuple[Entry, ...] = ()
    revoked: Mapping[str, str] = field(default_factory=dict)
    sentences: tuple[Example, ...] = ()
    vectors: tuple[Example, ...] = ()
    notes: tuple[str, ...] = ()  # on how the files were read

    @classmethod
    def load(cls, *paths: str | os.PathLike[str]) -> "KnowledgeBase":
        """Files or folders of any of the formats, each told by its content."""
        from centralized.cyberteam.formats import read_knowledge

        if not paths:
            raise InputError("Name a file or folder to load, or take KnowledgeBase.sample().")
        return sum((read_knowledge(Path(path).expanduser()) for path in paths), cls())

    @classmethod
    def sample(cls) -> "KnowledgeBase":
        """A few of ATT&CK's ids in our own words. All else in it is invented."""
        content = bundled("sample_knowledge")
        sentences = (
            Example(text, each["id"]) for each in content["technique"] for text in each["examples"]
        )
        entries = (Entry.of(kind, each) for kind in KINDS for each in content[kind])
        return cls(tuple(entries), content["revoked"], tuple(sentences))

    def __add__(self, other: "KnowledgeBase") -> "KnowledgeBase":
        return KnowledgeBase(
            self.entries + other.entries,
            {**self.revoked, **other.revoked},
            self.sentences + other.sentences,
            self.vectors + other.vectors,
            self.notes + other.notes,
        )

    def __repr__(self) -> str:
        counts = {kind: len(self.of(kind)) for kind in KINDS}
        counts |= {"labelled sentence": len(self.sentences), "labelled vector": len(self.vectors)}
        held = ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count)
        return f"KnowledgeBase({held})"

    def without(self, texts: Iterable[str]) -> "KnowledgeBase":
        """Less the labelled examples that are one of `texts`, whatever their case and spacing."""
        from centralized.cyberteam.labelled import identity

        held = set(map(identity, texts))
        sentences, vectors = (
            tuple(each for each in own if identity(each.text) not in held)
            for own in (self.sentences, self.vectors)
        )
        return replace(self, sentences=sentences, vectors=vectors)

    def current(self, id: str) -> str:
        """The id that stands for `id` today. A replacement may itself have been revoked."""
        seen = set[str]()
        while id in self.revoked and id not in seen:
            seen.add(id)
            id = self.revoked[id]
        return id

    def of(self, kind: str) -> dict[str, Entry]:
        return self._by_id.get(kind, {})

    def find(self, name: str, kind: str) -> list[Entry]:
        """By id, revoked id, name or alias. An alias may belong to several entries."""
        if entry := self.of(kind).get(self.current(name.strip().upper())):
            return [entry]
        return list(self._by_name.get((kind, key_of(name)), ()))

    def name_of(self, id: str, kind: str) -> str:
        return entry.name if (entry := self.of(kind).get(id)) else id

    @cached_property
    def _by_id(self) -> dict[str, dict[str, Entry]]:
        remedies = (Entry.of(kind, own) for kind in REMEDIES for own in bundled("remedies")[kind])
        found: dict[str, dict[str, Entry]] = {kind: {} for kind in (*KINDS, *REMEDIES)}
        numbered = {
            key_of(name): entry.id
            for entry in self.entries
            if entry.kind == "actor" and entry.id != entry.name
            for name in (entry.id, entry.name)
        }
        # What was revoked, and an actor's profile without an id, add to the entry that stands.
        for entry in sorted(
            (*self.entries, *remedies), key=lambda e: e.id in self.revoked or e.id == e.name
        ):
            id = self.current(entry.id)
            if entry.kind == "actor" and entry.id == entry.name:
                id = self.current(_same_actor(entry, numbered))
            links: Any = {
                name: tuple(dict.fromkeys(map(self.current, getattr(entry, name))))
                for name in ("techniques", "software", "actors")
            }
            own, entry = found[entry.kind], replace(entry, id=id, **links)
            own[id] = own[id].joined(entry) if id in own else entry
        return found

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[Entry]]:
        names: dict[tuple[str, str], list[Entry]] = {}
        aliases: dict[tuple[str, str], list[Entry]] = {}
        for kind, own in self._by_id.items():
            for entry in own.values():
                names.setdefault((kind, key_of(entry.name)), []).append(entry)
                for key in set(map(key_of, (entry.id, *entry.aliases))):
                    aliases.setdefault((kind, key), []).append(entry)
        return {key: own for key, own in (aliases | names).items() if key[1]}


def _same_actor(profile: Entry, numbered: Mapping[str, str]) -> str:
    """By its name, or else by the one group that its aliases name. Vendors' clusters overlap."""
    named = {numbered[key] for key in map(key_of, profile.aliases) if key in numbered}
    return numbered.get(key_of(profile.name)) or (named.pop() if len(named) == 1 else profile.id)
