"""The plain data that the readers of knowledge files return, and that a knowledge base indexes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self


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
        """Return this entry with its gaps filled from `other`, whose name becomes an alias."""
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


@dataclass(frozen=True)
class Facts:
    """`sentences` are labelled with a technique's id, and `vectors` with a CVSS vector."""

    entries: tuple[Entry, ...] = ()
    revoked: Mapping[str, str] = field(default_factory=dict)
    sentences: tuple[Example, ...] = ()
    vectors: tuple[Example, ...] = ()
    notes: tuple[str, ...] = ()  # on how the files were read

    def __add__(self, other: "Facts") -> Self:
        return type(self)(
            self.entries + other.entries,
            {**self.revoked, **other.revoked},
            self.sentences + other.sentences,
            self.vectors + other.vectors,
            self.notes + other.notes,
        )
