"""The `fedlab` command. Heavy imports wait until a command needs them."""

import atexit
import gc
import io
import shlex
import sys
import textwrap
from argparse import Namespace as Options
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

import fedlab
from fedlab.cli.arguments import build_parser
from fedlab.support import atomic, units
from fedlab.support.errors import InputError, RunError, suggest

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130
_LIGHT = ("list", "federation")  # commands that need no torch


def main(arguments: Sequence[str] | None = None) -> int:
    _print_any_text()
    parser = build_parser()
    # argparse cannot take positionals on both sides of a flag, so the rest comes back unparsed.
    options, rest = parser.parse_known_args(arguments)
    if options.command is None:
        parser.print_help()
        return _BAD_INPUT
    more = [name for name in ("overrides", "words", "groups", "folders") if hasattr(options, name)]
    if rest and not more:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    for name in more:
        setattr(options, name, [*getattr(options, name), *rest])
    try:
        if arguments is None and options.command not in _LIGHT:  # the process is ours alone
            _load_libraries()
        status = _COMMANDS[options.command](options) or 0
        print(end="", flush=True)  # here, so that a full disk under `> file` is an error
        return status
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _BAD_INPUT if isinstance(error, InputError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED


def _print_any_text() -> None:
    """A file or pipe gets UTF-8. A terminal gets an escape for each character that it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _load_libraries() -> None:
    """Their objects live until the end, and searching them for garbage takes a second."""
    gc.disable()
    try:
        import_module("torch")
        import_module("flwr.app")
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)


def _run(options: Options) -> None:
    if not options.multirun:
        _show(fedlab.run(*options.overrides, config=options.config, quiet=options.quiet))
        return
    results = fedlab.sweep(*options.overrides, config=options.config, quiet=options.quiet)
    print(f"For the table: fedlab compare {shlex.quote(str(results[0].folder.parent))}")


def _resume(options: Options) -> None:
    _show(fedlab.resume(options.folder, *options.overrides, quiet=options.quiet))


def _compare(options: Options) -> None:
    flags = ("select", "tune", "direction", "metric", "baseline", "columns", "across", "out")
    given = {name: getattr(options, name) for name in (*flags, "target", "attacks")}
    print(fedlab.compare(*options.folders, **given).markdown, end="")


def _predict(options: Options) -> None:
    _require_new(options.out)
    which = {"client": options.client, "weights": options.weights}
    found = fedlab.predict(options.folder, options.file, *options.overrides, **which)
    if options.out:
        content = found.to_npz() if options.out.suffix.lower() == ".npz" else found.to_csv()
        options.out.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(options.out, content)
    else:
        print(found.to_csv(), end="")


def _audit(options: Options) -> None:
    _require_new(options.out)
    found = fedlab.audit(options.folder, *options.overrides, samples=options.samples)
    print(found.text)
    if options.out:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        atomic.write(options.out, found.to_csv())


def _require_new(path: Path | None) -> None:
    if path and path.exists():
        raise InputError(f"{path} exists, and nothing is overwritten.")


def _check(options: Options) -> int:
    from fedlab.checking.contracts import check_each

    status = 0
    for name, breach in check_each(options.overrides, options.config):
        print(f"holds  {name}" if breach is None else f"FAILS  {name}: {breach}", flush=True)
        status = status if breach is None else _FAILED
    return status


def _list(options: Options) -> None:
    from fedlab.config import catalog

    known, groups = (*catalog.GROUPS, "claim"), [g.removesuffix("s") for g in options.groups]
    if unknown := [group for group in groups if group not in known]:
        raise InputError(
            f"There is no group {unknown[0]}.{suggest(unknown[0], known)} "
            f"The groups are {', '.join(known)}."
        )
    for group in groups or known:
        if group == "claim":
            print("claims, for fedlab verify")
            for method, claims in catalog.claims().items():
                print(
                    textwrap.fill(
                        f"  {method:<17}{', '.join(claims)}", 100, subsequent_indent=" " * 19
                    )
                )
            continue
        print(f"{group}=")
        for name in catalog.names(group):
            print(f"  {name:<17}{catalog.entry(group, name)['about']}")


def _verify(options: Options) -> int:
    from fedlab.checking.runner import verdict, verify
    from fedlab.core.workers import available_cores

    records = verify(
        *options.words, out=options.out, workers=available_cores(), quiet=options.quiet
    )
    for record in records:
        if not record["passed"]:
            print(
                f"{verdict(record)}: {record['method']}:{record['name']}. "
                f"{record['error'] or record['statement']}"
            )
    judged = [record for record in records if record["kind"] != "observation"]
    passed = sum(record["passed"] for record in judged)
    print(f"{passed} of {len(judged)} claims pass; observations: {len(records) - len(judged)}.")
    return 0 if all(record["passed"] for record in records) else _FAILED


def _stability(options: Options) -> None:
    from fedlab.checking.stability import coupled_runs

    found = coupled_runs(*options.overrides, pairs=options.pairs)
    each = ", ".join(f"{distance:.3g}" for distance in found.distances)
    print(f"Distance after changing one sample: {found.distances.mean():.3g} (mean of {each})")
    if found.never_sampled:
        print(
            f"In {found.never_sampled} of those the changed client was never sampled. Raise "
            "--pairs."
        )
    print(f"Distance that training covered:     {found.moved:.3g}")
    for name, value in found.metrics.items():
        if name.endswith(("accuracy", "loss")):
            print(f"{name + ':':<36}{units.number(value)}")


def _show(result: "fedlab.Result") -> None:
    from fedlab.runs.result import result_text

    print(result_text(result))


def _app(options: Options) -> None:
    from fedlab.flower.export import export_app

    print(export_app(options.folder, options.overrides, options.config))


def _flower(options: Options) -> None:
    from fedlab.flower.runner import run_app

    run_app(options.folder, options.nodes, options.seed, options.run_config, options.node_config)


def _federation(options: Options) -> None:
    from fedlab.cli.federation import lines_of

    for line in lines_of(options):
        print(line, flush=True)


_COMMANDS: dict[str, Callable[[Options], int | None]] = {
    "run": _run,
    "resume": _resume,
    "compare": _compare,
    "predict": _predict,
    "audit": _audit,
    "check": _check,
    "verify": _verify,
    "stability": _stability,
    "list": _list,
    "app": _app,
    "flower": _flower,
    "federation": _federation,
}
