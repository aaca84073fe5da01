"""The files of findings, and the table that sums them up."""

from centralized.cyberteam import TASKS, Answer, Hunt
from centralized.cyberteam.findings import ESTIMATED
from centralized.cyberteam.hunt import page_of
from centralized.cyberteam.indicators import defanged
from fedlab.core.findings import Table
from fedlab.jobs.recipes.work import Work
from fedlab.support import stored_json
from fedlab.support.errors import listing
from fedlab.support.spreadsheets import csv_text

_ON_THE_PAGE = 50  # reports


def write_findings(work: Work, hunts: dict[str, Hunt], note: str) -> Table:
    shown = dict(list(hunts.items())[:_ON_THE_PAGE])
    if len(shown) < len(hunts):
        note += f" These are the first {len(shown)} reports, and findings.json has them all."
    work.write("findings.html", page_of(shown, note))
    reports = [{"name": name} | hunt.as_dict() for name, hunt in hunts.items()]
    stored_json.write(work.folder / "findings.json", {"reports": reports}, "list of hunts")
    rows = [
        [
            *(name, task, TASKS[task].name),
            *map(defanged, (each.value, each.label, each.detail)),
            " ".join(f"{start}..{end}" for start, end in each.spans),
        ]
        for name, hunt in hunts.items()
        for task, answer in hunt.items()
        for each in answer.findings
    ]
    header = ["report", "task", "name", "value", "label", "detail", "spans"]
    work.write("findings.csv", csv_text([header, *rows]))
    columns = ["Report", "Actor", "Software", "Stated techniques", "Inferred techniques", "CVSS"]
    return Table("Findings", columns, [_row(name, hunt) for name, hunt in shown.items()])


def _row(name: str, hunt: Hunt) -> list[str]:
    """Return a report's row of the table. It is printed too, so control characters are removed."""
    software = [each.label for each in hunt.get(1, Answer()).findings]
    lists = (hunt.actors, software, hunt.stated_techniques, hunt.inferred_techniques)
    score = "" if hunt.score is None else f"{hunt.score} ({hunt.score_basis or ESTIMATED})"
    cells = (name, *(listing(own, 3) for own in lists), score)
    return ["".join(filter(str.isprintable, cell)) for cell in cells]
