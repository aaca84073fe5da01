"""Finds the names of a dictionary in a text."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from centralized.cyberteam.bundled import bundled, commas
from centralized.cyberteam.findings import Mention, Span
from centralized.cyberteam.knowledge import KINDS, KnowledgeBase
from centralized.cyberteam.prose import WORD, key_of, tidy

CLASSES = {
    "software": "malware|ransomware|backdoor|trojan|RAT|loader|dropper|downloader|implant|wiper"
    "|stealer|infostealer|worm|botnet|rootkit|web shell|keylogger|spyware|miner",
    "actor": "group|gang|crew|actor|APT|intrusion set|operators|cluster",
    "campaign": "campaign|operation",
}
_JOIN = re.compile(r"[\s_./&'\u2019()@-]{1,2}")
_SAFE_IN_LOWER_CASE = 8  # letters, as in mimikatz


@lru_cache(maxsize=16)
def _words(text: str) -> list[tuple[str, int, int]]:
    return [(word[0].casefold(), *word.span()) for word in WORD.finditer(text)]


class Names:
    """The knowledge base's names and aliases, and those of the vocabulary."""

    def __init__(self, knowledge: KnowledgeBase) -> None:
        self._knowledge = knowledge
        self._tables: dict[str, tuple[dict[str, list[tuple[str, str]]], set[str]]] = {}

    def find(self, text: str, kind: str, leniently: bool = False) -> list[Mention]:
        """Return the names of this `kind` in the text, preferring the longest where they overlap.

        A mention's value is the term's canonical name, or else the name as it is written. Pass
        `leniently` for a text that is known to be a list of such names.
        """
        (spellings, beginnings), words = self._table(kind), _words(text)
        found, reached = [], 0
        for first, (key, start, end) in enumerate(words):
            if start < reached or key not in beginnings:
                continue
            best, last = None, first
            while key in beginnings:
                for spelling, value in spellings.get(key, ()):
                    if leniently or self._is_meant(text, Span(start, end), spelling, kind):
                        best = Mention(kind, value or tidy(text[start:end]), Span(start, end))
                if (last := last + 1) == len(words) or not _JOIN.fullmatch(
                    text, end, words[last][1]
                ):
                    break
                key, end = key + words[last][0], words[last][2]
            if best:
                found.append(best)
                reached = best.span.end
        return found

    def canonical(self, name: str, kind: str) -> str:
        """Return a term's canonical name, such as Iran for Iranian and for IR."""
        if kind == "place" and name in (countries := bundled("vocabulary")["countries"]):
            return commas(countries[name])[0]
        return next((value for _, value in self._table(kind)[0].get(key_of(name), ())), "") or name

    def is_ordinary(self, name: str) -> bool:
        return all(word.casefold() in self._ordinary for word in WORD.findall(name))

    def _is_meant(self, text: str, span: Span, spelling: str, kind: str) -> bool:
        written = tidy(span.of(text))
        same_words = WORD.findall(written.casefold()) == WORD.findall(spelling.casefold())
        if kind not in CLASSES:
            if spelling.isupper() and (len(spelling) <= 4 or spelling == "SYSTEM"):
                return written == spelling.rstrip(".")  # US, and not us
            return same_words and (kind != "place" or written[0].isupper())
        if any(map(str.isdigit, written)) and any(map(str.isalpha, written)):
            return True
        if (
            not self.is_ordinary(written)
            and len(written) > 2
            and (same_words or " " not in written)
        ):
            is_safe = written.isalpha() and len(written) >= _SAFE_IN_LOWER_CASE
            return written == spelling or is_safe or not written.islower()
        if not written.isalpha():  # several everyday words, as in Black Energy
            words = WORD.findall(written)
            return written == spelling or all(word[0].isupper() for word in words if word[2:])
        beside = f"{CLASSES[kind]}|tool|utility" if kind == "software" else CLASSES[kind]
        before = text[max(0, span.start - 30) : span.start]
        return written in (spelling, spelling.upper()) and bool(
            re.match(rf"\s(?:{beside})s?\b", text[span.end : span.end + 30], re.I)
            or re.search(rf"\b(?:{beside}),?\s(?:(?:called|named|known as)\s)?$", before, re.I)
        )

    def _table(self, kind: str) -> tuple[dict[str, list[tuple[str, str]]], set[str]]:
        if kind not in self._tables:
            spellings: dict[str, list[tuple[str, str]]] = {}
            for spelling, value in dict.fromkeys(self._spellings(kind)):
                spellings.setdefault(key_of(spelling), []).append((spelling, value))
            beginnings = {key[:n] for key in spellings for n in range(1, len(key) + 1)}
            self._tables[kind] = spellings, beginnings
        return self._tables[kind]

    def _spellings(self, kind: str) -> Iterator[tuple[str, str]]:
        words, knowledge = bundled("vocabulary"), self._knowledge
        if kind in (*KINDS, "tool"):
            for entry in knowledge.of(kind).values():
                names = (entry.id, entry.name, *entry.aliases)
                # One word, such as Proxy or Phishing, names no technique for certain.
                own = (n for n in names if kind != "technique" or n == entry.id or " " in n)
                yield from ((name, "") for name in own)
            yield from ((old, "") for old in knowledge.revoked if knowledge.find(old, kind))
            return
        lines = [
            *words["names"].get(kind, ()),
            *(words["countries"].values() if kind == "place" else ()),
        ]
        known = [(name, commas(line)[0]) for line in lines for name in commas(line)]
        yield from known
        if kind == "place":
            taken = {key_of(name) for name, _ in known} | set(map(key_of, words["countries"]))
            homes = {
                home for e in knowledge.of("actor").values() for home in (e.sponsor, e.country)
            }
            for home in sorted(home for home in homes if home[2:] and key_of(home) not in taken):
                yield from ((name, home) for name in (home, f"{home}n"))

    @cached_property
    def _ordinary(self) -> set[str]:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        kinds = ("technique", "mitigation", "actor", "control")
        prose = " ".join(e.description for k in kinds for e in self._knowledge.of(k).values())
        lower = re.findall(r"(?<!\S)[a-z]+(?=[,.]?\s)", prose)
        return {*ENGLISH_STOP_WORDS, *lower, *bundled("vocabulary")["ordinary"].split()}
