"""The value of a formula in LaTeX, worked out in a process of its own.

A model can write a formula such as 9^{9^{9^9}}, which no thread could be made to stop working on.
"""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fedlab.support.errors import RunError

MAX_SECONDS, _LONGEST = 5.0, 400  # for one formula, and its characters
_SPELLINGS = (
    (r"\\(?:displaystyle|q?quad|[bB]igg?[lr]?)(?![a-zA-Z])|\\:", " "),
    (r"\\[lr]?vert(?![a-zA-Z])", "|"),
    (r"\*\*", "^"),
    (r"^(-?\d+(?:\.\d+)?)[eE](\d+|[-+]\d\d+)$", r"\1\\cdot 10^{\2}"),  # but 2e-1 has Euler's e
    (r"(\\frac\{(?:[^{}]|\{[^{}]*\})*\}) ?(\w)", r"\1{\2}"),
    (
        r"[(\[] ?\\begin\{array\}\{[clr]+\}(.*)\\end\{array\} ?[)\]]",
        r"\\begin{matrix}\1\\end{matrix}",
    ),
    ("[\N{MULTIPLICATION SIGN}·]", r"\\cdot "),
    ("π", r"\\pi "),
    ("∞", r"\\infty "),
    ("±", r"\\pm "),
    ("≤|<=", r"\\le "),
    ("≥|>=", r"\\ge "),
    ("²", "^{2}"),
    ("³", "^{3}"),
    (r"(?:√|(?<![\\a-z])sqrt)(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"(?<![\\a-zA-Z])(pi|sin|cos|tan|ln|log)(?![a-zA-Z])", r"\\\1"),
    (r"\^(-?\d+)", r"^{\1}"),
    (r"(\\log)_(\d)", r"\1_{\2}"),
    (r"(?<![\d.^_}])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)"),  # a mixed number
    (r"(?<![\d.^/])(\d+)/(\d+)(?= ?[a-zA-Z\\])", r"\\frac{\1}{\2}"),
    (r"\\\\\s*(?=\\end)", ""),
    # The parser would read 2(3) as a mixed number too, and give 5.
    (r"(?<=[\d)]) ?(?=[({\[]|\\(?:frac|d?binom|lfloor|lceil))|(?<=\)) ?(?=\d)", r"\\cdot "),
    (r"(\\(?:frac|d?binom)\{\d+\}\{\d+\}) ?(?=[\d({]|\\frac|\\d?binom)", r"\1\\cdot "),
    (r",? (?:or|and) ", ","),
)
# Only school algebra goes to the parser. It would read a word as a product of its letters, a time
# as a ratio and 101_2 as 101, and it would solve an integral that only repeats the question.
_COMMANDS = re.compile(
    r"\\(?:begin|end)\{[pb]?matrix\}|\\[\\{}]|\\(?:frac|sqrt|cdot|times|div|pm|[lg]eq?|[lg]t|neq?"
    r"|in|cup|infty|emptyset|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|ln|log_?|exp|d?binom|pi|alpha"
    r"|beta|theta|lambda|mu|sigma|phi|omega|[lr]floor|[lr]ceil)(?![a-zA-Z])"
)
_PLAIN = re.compile(r"[a-zA-Z\d\s.,+\-*/^_=<>()\[\]{}|&!#]*")


class Form(NamedTuple):
    """Texts that are equal for formulas that are equal."""

    variable: str | None  # x in "x = 3" and in "x > 3"
    value: str
    equation: str | None = None  # the same however an equation in several variables is arranged


@lru_cache(2**16)
def form_of(latex: str) -> Form | None:
    """Return None for what is no formula, or takes more than `MAX_SECONDS` to work out."""
    if len(latex) > _LONGEST:
        return None
    for pattern, spelling in _SPELLINGS:
        latex = re.sub(pattern, spelling, latex)
    rest = _COMMANDS.sub("#", latex)
    if "#" in latex or not _PLAIN.fullmatch(rest) or _is_text(rest):
        return None
    found = _WORKER.ask(latex)
    return Form(*found) if found else None


def _is_text(rest: str) -> bool:
    """Return whether a formula without its commands is rather words, a choice or a code."""
    has_maths = re.search(
        r"[+*/^=<>#|!(]|(?<![a-zA-Z])-|\b[a-z] ?- ?[a-z]\b|\b\d|^[a-z]$|^[xyz ]+$", rest
    )
    return not has_maths or bool(re.search(r"[a-zA-Z]{4}|(?<![a-zA-Z])_|\d[ |]\d|!!", rest))


class _Worker:
    """It starts at the first formula, and again after one that ended it. Threads take turns."""

    _process: subprocess.Popen[str] | None

    def __init__(self) -> None:
        self._forget()
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def ask(self, latex: str) -> list[str] | None:
        with self._lock:
            if self._process and self._process.poll() is not None:  # as after Ctrl-C in a notebook
                self._close()
            try:
                process = self._process or self._start()
                assert process.stdin is not None
                assert process.stdout is not None
                print(json.dumps([latex, MAX_SECONDS]), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())
            except json.JSONDecodeError:  # it has reached a limit, and has ended itself
                self._close()
                return None
            except BaseException:  # or the next formula would get this one's reply
                self._close()
                raise

    def _start(self) -> subprocess.Popen[str]:
        # By its path, since importing this package would load torch.
        command = [sys.executable, "-P", str(Path(__file__).with_name("algebra_worker.py"))]
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
        if not (process.stdout and process.stdout.readline()):
            raise RunError(f"The process that compares formulas did not start: {' '.join(command)}")
        return process

    def _close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._process = None


_WORKER = _Worker()
