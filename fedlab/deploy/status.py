"""`fedlab federation status`: the server's nodes and runs, and a site's policy and approvals."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import httpx

from fedlab.deploy import admission
from fedlab.deploy.connection import control_of, explain
from fedlab.deploy.guard import audit_text
from fedlab.deploy.guard.approvals import SHORT, Approvals
from fedlab.deploy.guard.content import shown
from fedlab.deploy.processes import is_running
from fedlab.deploy.transfers import GateClient
from fedlab.nodes.budget import Ledger
from fedlab.nodes.policy import POLICY, Policy
from fedlab.nodes.sites import OPERATOR, Site, sites_in
from fedlab.support.errors import listing

_LATEST = 10  # runs that are shown


def status(folder: Path) -> Iterator[str]:
    is_operator = (folder / "site.json").exists() and Site.read(folder).role == OPERATOR
    for site in [Site.read(folder)] if is_operator else sites_in(folder):
        yield from map(shown, _of_node(site) if site.role == "node" else _of_server(site))


def _of_server(site: Site) -> Iterator[str]:
    try:
        with closing(GateClient(site)) as gate, closing(control_of(site, site.address)) as control:
            found: Mapping[str, Any] = gate.ask("GET", admission.STATUS, attempts=1).json()
            states = {key.decode(): state for key, (_, state) in control.nodes().items()}
    except httpx.HTTPError as error:
        yield f"The server at {site.address} does not answer: {explain(error)}"
        return
    yield f"The server at {site.address} is running."
    yield "  Nodes:" + " none" * (not found["nodes"])
    for key, name in found["nodes"].items():
        yield f"    {name}  {'online' if states.get(key) == 'online' else 'offline'}"
    yield "  Runs:" + " none" * (not found["runs"])
    for run in found["runs"][-_LATEST:]:
        yield "    {name}  {method}, {status} after round {rounds}".format_map(run)
    yield "  Waiting for approval:" + " nothing" * (not found["waiting"])
    yield from (f"    {text}" for text in found["waiting"])


def _of_node(site: Site) -> Iterator[str]:
    yield f"The {site.label} is {'running' if is_running(site) else 'not running'}."
    if is_running(site) and (reason := admission.ask_the_gate(site)):
        yield f"  It cannot join. {reason}"
    policy = Policy.read(site.folder / POLICY) if (site.folder / POLICY).exists() else Policy()
    for name in ("columns", "methods"):
        allowed = getattr(policy, name)
        yield f"  {name.title()}: {'all' if allowed is None else listing(allowed, 100) or 'none'}"
    yield f"  Group: {policy.group or 'not set'}"
    if mistake := policy.mistake_for(site):
        yield f"  {mistake}"
    yield f"  Fewest rows: {policy.min_rows}"
    yield "  Secure sums: " + (
        f"of {policy.secure_sums} sites or more" if policy.secure_sums else "not required"
    )
    ledger, budget = Ledger(site.folder, policy.privacy), policy.privacy
    delta = budget.delta if budget else 1e-5
    limit = f"of {budget.epsilon:g}" if budget else "in private runs, and no budget is set"
    yield f"  Privacy: epsilon {ledger.spent(delta):.3g} spent {limit}, at delta={delta:g}"
    approvals = Approvals(site.folder)
    yield "  Approvals:" + " none" * (not approvals.digests())
    for digest in approvals.digests():
        state = "approved" if approvals.is_approved(digest) else "WAITING"
        with suppress(FileNotFoundError):
            yield f"    {digest[:SHORT]}  {state}  {'; '.join(approvals.read(digest).uses)}"
    runs = audit_text.overview(site.folder)
    yield "  Latest in the audit log:" + " nothing" * (not runs)
    yield from (f"    {line}" for line in runs[-_LATEST:])
