"""The files of findings, and the table that sums them up."""

from centralized.cyberteam import TASKS, Hunt
from centralized.cyberteam.indicators import defanged
from centralized.cyberteam.page import page_of
from fedlab import stored_json
from fedlab.errors import listing
from fedlab.findings import Table
from fedlab.recipes.work import Work
from fedlab.spreadsheets import csv_text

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
    columns = ["Report", "Actor", "Software", "Techniques", "CVSS"]
    return Table("Findings", columns, [_row(name, hunt) for name, hunt in shown.items()])


def _row(name: str, hunt: Hunt) -> list[str]:
    """It is also printed, so it holds nothing that a terminal would act on."""
    actors, software = (
        listing((each.label for each in hunt[task].findings), 3) if task in hunt else ""
        for task in (8, 1)
    )
    score = "" if hunt.score is None else str(hunt.score)
    cells = (name, actors, software, listing(hunt.techniques, 3), score)
    return ["".join(filter(str.isprintable, cell)) for cell in cells]
