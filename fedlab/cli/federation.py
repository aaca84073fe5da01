"""The actions of `fedlab federation`."""

import os
from argparse import Namespace as Options
from collections.abc import Iterable

from fedlab.deploy import membership
from fedlab.deploy.guard import audit_text
from fedlab.deploy.guard.approvals import Approvals
from fedlab.deploy.prepare import prepare
from fedlab.nodes.sites import NODES, Site
from fedlab.support.errors import InputError


def lines_of(options: Options) -> Iterable[str]:
    folder = options.folder
    match options.action:
        case "init":
            return [
                prepare(folder, options.nodes, options.host, options.port, options.data).rstrip()
            ]
        case "join":
            return [membership.join(folder, options.invitation, options.name, options.data)]
        case "add":
            return [membership.add(folder, options.node, options.data)]
        case "remove":
            return [membership.remove(folder, options.node)]
        case "review" | "approve" | "revoke" | "audit":
            return [_on_a_site(options)]
    if os.name == "nt":
        raise InputError(f"fedlab federation {options.action} needs Linux, macOS or WSL.")
    from fedlab.deploy.processes import down, up
    from fedlab.deploy.status import status

    if options.action == "up":
        return up(folder, options.data, options.foreground)
    return down(folder) if options.action == "down" else status(folder)


def _on_a_site(options: Options) -> str:
    folder = options.folder
    if (folder / NODES).is_dir() or Site.read(folder).role != "node":
        raise InputError(f"{options.action} takes one node's folder, such as {NODES}/NAME.")
    if options.action == "audit":
        return audit_text.report(folder, options.run)
    if options.action == "review":
        return Approvals(folder).review(options.digest)
    return Approvals(folder).decide(options.digest, options.action == "approve")
