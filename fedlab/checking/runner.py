"""Checks claims, and writes verify.json and a page."""

import json
import logging
import multiprocessing
import os
import time
from collections.abc import Iterator
from typing import Any

from fedlab.checking.selection import Job, claims_of, select
from fedlab.core.workers import repeatable_arithmetic
from fedlab.report.display import Display
from fedlab.runs.folder import make_folder
from fedlab.support import atomic
from fedlab.support.errors import InputError, describe
from fedlab.support.versions import CLAIMS_FORMAT

Record = dict[str, Any]
log = logging.getLogger(__name__)
_NO_EVIDENCE: Record = {
    **dict.fromkeys(("measured", "bound", "control", "curves", "holds", "control_fails")),
    "quantity": "",
    "control_name": "",
    "at": [],
}


def verify(
    *words: str, out: str | os.PathLike[str] | None = None, workers: int = 1, quiet: bool = False
) -> list[Record]:
    """Checks claims, as in `verify("fal", "seed=3")`, and returns the content of verify.json.

    With several `workers`, a script must call this under `if __name__ == "__main__"`.
    """
    from fedlab.report.claims_page import render_claims

    with Display(quiet).showing_log():
        jobs = select(words)
        folder = make_folder(None if out is None else str(out), "verify")
        if taken := [name for name in ("verify.json", "verify.html") if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {taken[0]}. Name another folder with --out.")
        records, total = list[Record](), sum(len(job.settings) for job in jobs)
        log.info("%d to check. Some take a minute or more.", total)
        for number, record in enumerate(_check_all(jobs, workers), 1):
            name = f"{record['method']}:{record['name']}"
            log.info("%-14s%s  (%d/%d)", verdict(record), name, number, total)
            records.append(record)
        atomic.write(folder / "verify.json", json.dumps(records, indent=1, default=str) + "\n")
        atomic.write(
            folder / "verify.html", render_claims([r | {"verdict": verdict(r)} for r in records])
        )
        log.info("Page: %s", (folder / "verify.html").absolute())
    return records


def verdict(record: Record) -> str:
    if record["error"]:
        return "ERROR"
    if record["kind"] == "observation":
        return "observed"
    if not record["holds"]:
        return "FAILS"
    return "holds" if record["control_fails"] else "CONTROL HOLDS"


def _check_all(jobs: list[Job], workers: int) -> Iterator[Record]:
    if min(workers, len(jobs)) <= 1:
        for job in jobs:
            yield from _check_each(job)
        return
    with multiprocessing.get_context("spawn").Pool(min(workers, len(jobs))) as pool:
        for records in pool.imap(_check_job, jobs):
            yield from records


def _check_job(job: Job) -> list[Record]:
    return list(_check_each(job))


def _check_each(job: Job) -> Iterator[Record]:
    claims = claims_of(job.source)
    for name, settings in job.settings.items():
        claim, start, error = claims[name], time.perf_counter(), None
        try:
            with repeatable_arithmetic():
                result = claim.judge(claim.measure(**settings))
        except Exception as caught:
            result, error = _NO_EVIDENCE, describe(caught)
        yield {
            "format": CLAIMS_FORMAT,
            "method": job.method,
            "name": name,
            "kind": claim.kind,
            "statement": claim.statement,
            "settings": settings,
            **result,
            "error": error,
            "passed": not error
            and result["holds"] is not False
            and result["control_fails"] is not False,
            "seconds": round(time.perf_counter() - start, 2),
        }
