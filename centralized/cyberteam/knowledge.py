"""What is known before a report is read."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from centralized.cyberteam.bundled import bundled
from centralized.cyberteam.facts import Entry, Example, Facts
from centralized.cyberteam.formats import read_knowledge
from centralized.cyberteam.labelled import identity
from centralized.cyberteam.prose import key_of
from fedlab.support.errors import InputError

KINDS = ("technique", "mitigation", "software", "actor", "campaign", "advisory")
REMEDIES = ("control", "fix", "tool")


@dataclass(frozen=True, repr=False)
class KnowledgeBase(Facts):
    """Techniques, software, actors and advisories, with lookup by id, name and alias.

    Get one from `load` or `sample`, and combine several with `+`.
    """

    @classmethod
    def load(cls, *paths: str | os.PathLike[str], encoding: str | None = None) -> "KnowledgeBase":
        """Read files or folders. The format of each file is recognised by its content.

        `encoding` is that of text files that are not UTF-8, such as windows-1252.
        """
        if not paths:
            raise InputError("Name a file or folder to load, or take KnowledgeBase.sample().")
        facts = (read_knowledge(Path(path).expanduser(), encoding) for path in paths)
        return cls() + sum(facts, Facts())

    @classmethod
    def sample(cls) -> "KnowledgeBase":
        """Return a small example: a few of ATT&CK's ids in our own words, and invented entries."""
        content = bundled("sample_knowledge")
        sentences = (
            Example(text, each["id"]) for each in content["technique"] for text in each["examples"]
        )
        entries = (Entry.of(kind, each) for kind in KINDS for each in content[kind])
        return cls(tuple(entries), content["revoked"], tuple(sentences))

    def __repr__(self) -> str:
        counts = {kind: len(self.of(kind)) for kind in KINDS}
        counts |= {"labelled sentence": len(self.sentences), "labelled vector": len(self.vectors)}
        held = ", ".join(f"{kind}: {count:,}" for kind, count in counts.items() if count)
        return f"KnowledgeBase({held})"

    def without(self, texts: Iterable[str]) -> "KnowledgeBase":
        """Return a copy without the labelled examples among `texts`, ignoring case and spacing."""
        held = set(map(identity, texts))
        sentences, vectors = (
            tuple(each for each in own if identity(each.text) not in held)
            for own in (self.sentences, self.vectors)
        )
        return replace(self, sentences=sentences, vectors=vectors)

    def current(self, id: str) -> str:
        """Return the id that replaces a revoked `id`, following any chain of replacements."""
        seen = set[str]()
        while id in self.revoked and id not in seen:
            seen.add(id)
            id = self.revoked[id]
        return id

    def of(self, kind: str) -> dict[str, Entry]:
        return self._by_id.get(kind, {})

    def find(self, name: str, kind: str) -> list[Entry]:
        """Look entries up by id, revoked id, name or alias. An alias may match several."""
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
    """Return the id of the group that a profile describes, found by its name or its aliases.

    Vendors' clusters overlap, so aliases count only if they all point to one group.
    """
    named = {numbered[key] for key in map(key_of, profile.aliases) if key in numbered}
    return numbered.get(key_of(profile.name)) or (named.pop() if len(named) == 1 else profile.id)
