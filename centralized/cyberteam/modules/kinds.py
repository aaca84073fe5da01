"""What the modules are, and what they take and give."""

from typing import NamedTuple

from centralized.cyberteam.findings import Span

MODULES = {
    "NER": "finds the names of things",
    "REX": "matches indicators and times",
    "SPA": "finds the sentences on a topic",
    "SUM": "summarises",
    "CLS": "classifies",
    "MATH": "computes the CVSS score",
    "MAP": "links a name to the knowledge base",
    "SIM": "compares meanings",
    "RAG": "retrieves from the knowledge base",
}
EXACT = ("REX", "MATH")  # a model could only make them worse, so by default it does not do them

# What NER and REX can be asked for, as it is put to a model.
WANTED = {
    "software": "malware family or attack tool",
    "actor": "threat actor or group",
    "campaign": "named campaign or operation",
    "technique": "ATT&CK technique",
    "place": "country, nationality or region",
    "motive": "word for the attackers' motive",
    "sector": "industry or kind of victim",
    "service": "legitimate online service that was abused",
    "file": "file name, path or registry key",
    "protocol": "network protocol",
    "port": "network port",
    "credential store": "kind or store of credentials",
    "process": "process or interpreter",
    "account": "account or level of privilege",
    "command": "command line",
    "defence": "security product or log",
    "indicator": "URL, domain, IP address, email address or file hash",
    "time": "date, time of day or recurring period",
    "count": "number of victims, with its noun",
}


class Hit(NamedTuple):
    id: str
    score: float


class Choice(NamedTuple):
    letter: str | None
    spans: tuple[Span, ...] = ()  # in the text that was classified
