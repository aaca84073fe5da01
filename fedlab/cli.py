"""The `fedlab` command. Heavy imports wait until a command needs them."""

import argparse
import os
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import fedlab
from fedlab import units
from fedlab.arguments import build_parser
from fedlab.errors import InputError, RunError, suggest

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = build_parser()
    # argparse cannot take positionals on both sides of a flag, so the rest comes back unparsed.
    options, rest = parser.parse_known_args(arguments)
    if options.command is None:
        parser.print_help()
        return _BAD_INPUT
    if rest and options.command in ("flower", "federation"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if options.command == "app":
            _app(options.folder, [*options.overrides, *rest], options.config)
        elif options.command == "flower":
            _flower(options)
        elif options.command == "federation":
            _federation(options)
        elif options.command == "list":
            _list([*options.groups, *rest])
        elif options.command == "verify":
            return _verify([*options.words, *rest], options.out, options.quiet)
        elif options.command == "stability":
            _stability([*options.overrides, *rest], options.pairs)
        elif options.command == "run":
            overrides = [*options.overrides, *rest]
            _show(fedlab.run(*overrides, config=options.config, quiet=options.quiet))
        else:
            _show(fedlab.resume(options.folder, *options.overrides, *rest, quiet=options.quiet))
    except (InputError, RunError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _BAD_INPUT if isinstance(error, InputError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _list(groups: list[str]) -> None:
    from fedlab.config import catalog

    known, groups = (*catalog.GROUPS, "claim"), [group.removesuffix("s") for group in groups]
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


def _verify(words: list[str], out: str | None, quiet: bool) -> int:
    from fedlab.verify.runner import verdict, verify
    from fedlab.workers import available_cores

    records = verify(*words, out=out, workers=available_cores(), quiet=quiet)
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


def _stability(overrides: list[str], pairs: int) -> None:
    from fedlab.verify import coupled_runs

    found = coupled_runs(*overrides, pairs=pairs)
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


def _app(folder: Path, overrides: list[str], file: str | None) -> None:
    from fedlab.flower.export import export_app

    print(export_app(folder, overrides, file))


def _flower(options: argparse.Namespace) -> None:
    from fedlab.flower.runner import run_app

    run_app(options.folder, options.nodes, options.seed, options.run_config)


def _federation(options: argparse.Namespace) -> None:
    if options.action == "init":
        from fedlab.deploy.prepare import prepare

        print(
            prepare(options.folder, options.nodes, options.host, options.port, options.data), end=""
        )
        return
    if os.name == "nt":
        raise InputError("fedlab federation up and down need Linux or macOS. On Windows, use WSL.")
    from fedlab.deploy.processes import down, up

    is_up = options.action == "up"
    for line in (
        up(options.folder, options.data, options.foreground) if is_up else down(options.folder)
    ):
        print(line, flush=True)
