"""The commands and flags of the `fedlab` command."""

import argparse
from pathlib import Path
from typing import Any

from fedlab.support.versions import VERSION

_RUN_EXAMPLES = """examples:
  fedlab run method=rfl partition=classes
  fedlab run method=fal data=fashion_mnist attack.eps=0.1 rounds=10
  fedlab run data=file data.path=patients.xlsx data.label=diagnosis data.client=hospital
  fedlab run -m method=fedavg,rfl seed=0,1,2 out=runs/study

`fedlab list` shows the choices; docs/configuration.md explains every key."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fedlab", description="Federated learning on Flower.")
    parser.add_argument("--version", action="version", version=f"fedlab {VERSION}")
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
    run.add_argument(
        "-m", "--multirun", action="store_true", help="a run for each combination of KEY=A,B"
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
    _add_study_commands(commands)
    _add_flower_commands(commands)
    _add_federation(commands)
    return parser


def _add_study_commands(commands: Any) -> None:
    compare = commands.add_parser("compare", help="make a table of runs", allow_abbrev=False)
    compare.add_argument(
        "folders", nargs="+", metavar="DIR", help="runs, or folders that hold them"
    )
    compare.add_argument("--select", metavar="val_METRIC", help="keep each method's best setting")
    compare.add_argument(
        "--tune",
        action="append",
        default=[],
        metavar="KEY",
        help="what --select may choose; default: 'train.*' and 'method.*'",
    )
    compare.add_argument(
        "--direction", choices=("min", "max"), help="the best end of a metric of your own"
    )
    compare.add_argument("--metric", help="default: accuracy, rmse or loss")
    compare.add_argument(
        "--baseline", metavar="WORDS", help="of a row's label; default: fedavg, or local"
    )
    compare.add_argument(
        "--columns", default="", metavar="NAMES", help="such as score,worst,traffic, or any metric"
    )
    compare.add_argument("--across", metavar="KEY", help="a column for each value of this key")
    compare.add_argument(
        "--target", type=float, metavar="SCORE", help="what it costs to reach it, such as 0.8"
    )
    compare.add_argument(
        "--attacks", action="store_true", help="each defence's worst case over the attacks"
    )
    compare.add_argument("--out", metavar="DIR", help="for the table and the figures")
    predict = commands.add_parser(
        "predict", help="apply a run's model to new rows", allow_abbrev=False
    )
    predict.add_argument("folder", metavar="RUN")
    predict.add_argument("file", metavar="FILE")
    predict.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")
    predict.add_argument("--client", metavar="NAME", help="whose personal model")
    predict.add_argument("--weights", metavar="FILE", help="a personal model on a real node")
    predict.add_argument("--out", type=Path, metavar="FILE", help="a new CSV; default: the screen")
    audit = commands.add_parser(
        "audit", help="measure what a run's model reveals of its training data", allow_abbrev=False
    )
    audit.add_argument("folder", metavar="RUN")
    audit.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")
    audit.add_argument(
        "--samples", type=int, default=2000, help="the most from each client, on either side"
    )
    audit.add_argument("--out", type=Path, metavar="FILE", help="a new CSV with all figures")
    check = commands.add_parser(
        "check", help="run the contract suite on a method", allow_abbrev=False
    )
    check.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")
    check.add_argument("--config", metavar="FILE", help="a YAML file of keys")


def _add_flower_commands(commands: Any) -> None:
    app = commands.add_parser("app", help="write a Flower app for flwr run", allow_abbrev=False)
    app.add_argument("folder", type=Path, metavar="DIR")
    app.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE")
    app.add_argument("--config", metavar="FILE", help="a YAML file of keys")
    flower = commands.add_parser(
        "flower", help="run any Flower app in this process, without Ray", allow_abbrev=False
    )
    flower.add_argument("folder", type=Path, metavar="APP_DIR")
    flower.add_argument("--nodes", type=int, required=True, metavar="N")
    flower.add_argument("--seed", type=int, default=0, help="of Python, NumPy and torch")
    flower.add_argument(
        "--node-config",
        action="append",
        default=[],
        metavar="'[N:] KEY=VALUE ...'",
        help="for every node, or for node N; {id} in a text is the node's number",
    )
    flower.add_argument(
        "-c",
        "--run-config",
        action="append",
        default=[],
        metavar="'KEY=VALUE ...'",
        help="as for flwr run",
    )


def _add_federation(commands: Any) -> None:
    federation = commands.add_parser("federation", help="prepare, run and watch real nodes")
    actions = federation.add_subparsers(dest="action", required=True)
    about = {
        "init": "write certificates, keys and each machine's command",
        "up": "start one machine's folder, or a whole federation here",
        "down": "stop what up started",
        "status": "show the nodes, the runs and the approvals",
        "join": "on a site: make a node's folder, with a key that stays there",
        "add": "on the server: admit a node",
        "remove": "on the server: shut a node out",
        "review": "on a site: show the code and the models that runs have asked for",
        "approve": "on a site: let such content run",
        "revoke": "on a site: take an approval back",
        "audit": "on a site: list the runs, or all that was sent in one",
    }
    parsers = {name: actions.add_parser(name, help=text) for name, text in about.items()}
    for action in parsers.values():
        action.add_argument("folder", type=Path, metavar="DIR")
    init, up, join = parsers["init"], parsers["up"], parsers["join"]
    join.add_argument("invitation", type=Path, metavar="INVITATION", help="the file from init")
    join.add_argument("--name", help="the node's; default: the folder's name")
    parsers["add"].add_argument("node", metavar="NAME.pub | NAME", help="a key, or a node to make")
    parsers["remove"].add_argument("node", metavar="NAME")
    for name in ("join", "add"):
        parsers[name].add_argument("--data", metavar="PATH", help="the node's data")
    for name in ("review", "approve", "revoke"):
        parsers[name].add_argument(
            "digest", metavar="DIGEST", nargs="?" if name == "review" else None
        )
    parsers["audit"].add_argument("run", metavar="RUN", nargs="?", help="the start of its name")
    init.add_argument("--nodes", default="3", help="a number, or names with commas between")
    init.add_argument("--host", default="127.0.0.1", help="where the nodes reach the server")
    init.add_argument("--port", type=int, default=9400)
    init.add_argument("--data", metavar="PATH", help="each node's data; {name} is the node's name")
    up.add_argument("--data", metavar="PATH", help="this node's data; it is remembered")
    up.add_argument("--foreground", action="store_true", help="for systemd or a container")
