"""The `fedlab` command. Heavy imports wait until a command needs them."""

import argparse
import sys
import textwrap
from collections.abc import Sequence

import fedlab
from fedlab import units
from fedlab.errors import InputError, RunError, suggest

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130
_RUN_EXAMPLES = """examples:
  fedlab run method=rfl partition=classes
  fedlab run method=fal data=fashion_mnist attack.eps=0.1 rounds=10
  fedlab run data=file data.path=my_data.npz model=custom model.factory=my_model.py:build

`fedlab list` shows the choices; docs/configuration.md explains every key."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    # argparse cannot take positionals on both sides of a flag, so the rest comes back unparsed.
    options, rest = parser.parse_known_args(arguments)
    if options.command is None:
        parser.print_help()
        return _BAD_INPUT
    try:
        if options.command == "list":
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fedlab", description="Federated learning on Flower.")
    parser.add_argument("--version", action="version", version=f"fedlab {fedlab.__version__}")
    commands = parser.add_subparsers(dest="command", title="commands")
    run = commands.add_parser(
        "run",
        help="run an experiment",
        epilog=_RUN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    run.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")
    run.add_argument(
        "--config", metavar="FILE", help="a YAML file of keys, such as a run's config.yaml"
    )
    resume = commands.add_parser(
        "resume", help="go on from a run's last checkpoint", allow_abbrev=False
    )
    resume.add_argument("folder", metavar="DIR")
    resume.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="such as rounds=50"
    )
    verify = commands.add_parser(
        "verify", help="check the methods' claims numerically", allow_abbrev=False
    )
    verify.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="TARGET | KEY=VALUE",
        help="METHOD, METHOD:CLAIM or FILE.py (default: every method), and settings such as seed=3",
    )
    verify.add_argument("--out", metavar="DIR", help="where to write verify.json and verify.html")
    stability = commands.add_parser(
        "stability",
        help="measure how far one changed sample moves a method's result",
        allow_abbrev=False,
    )
    stability.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")
    stability.add_argument("--pairs", type=int, default=3, help="samples to change, one at a time")
    for command in (run, resume, verify):
        command.add_argument(
            "--quiet", action="store_true", help="show only warnings and the result"
        )
    listing = commands.add_parser(
        "list", help="show the methods, data, partitions, models and claims"
    )
    listing.add_argument("groups", nargs="*", metavar="GROUP", help="such as method; default: all")
    return parser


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
    summary = result.summary
    whose = "personalised: each client's own model on its own test samples"
    print(
        f"After round {summary['rounds']} ({whose if summary['personalised'] else 'global model'}):"
    )
    for name, value in result.metrics.items():
        threat = f"  ({summary['attack']})" if name == "robust_accuracy" else ""
        print(f"  {name:<21} {units.number(value)}{threat}")
    up, down = units.size(summary["bytes_up"]), units.size(summary["bytes_down"])
    print(f"  {'traffic':<22}{up} up, {down} down")
    print(f"Report: {result.folder / 'report.html'}")
