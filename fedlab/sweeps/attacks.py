"""`compare --attacks`: each defence's worst case, and its cost with no attacker."""

from fedlab.core.intervals import named_estimate
from fedlab.pieces.faults import KEYS_OF
from fedlab.support.errors import InputError
from fedlab.sweeps import pairing
from fedlab.sweeps.grouping import Group, identity
from fedlab.sweeps.labels import title
from fedlab.sweeps.layout import Layout, heading_of, score_text
from fedlab.sweeps.tables import Table

_OF_ATTACKS = (
    "faults.clients",
    "faults.kind",
    *(f"faults.{k}" for ks in KEYS_OF.values() for k in ks),
)
_CLEAN = "No attacker"


def against_attacks(layout: Layout) -> Table:
    groups, metric = layout.groups, layout.metric
    if (higher := pairing.higher_is_better(groups, metric)) is None:
        raise InputError(f"--attacks: it is not known whether a high or a low {metric} is better.")
    defences: dict[tuple[str, ...], dict[str, int]] = {}
    for row, group in enumerate(groups):
        own = defences.setdefault(tuple(layout.without(row, _OF_ATTACKS)), {})
        own.setdefault(_attack_on(group, groups), row)  # with no attacker, all kinds are the same
    attacks = list(
        dict.fromkeys(name for own in defences.values() for name in own if name != _CLEAN)
    )
    if not attacks:
        raise InputError("--attacks needs runs with faults.clients above 0.")
    clean = [groups[own[_CLEAN]] for own in defences.values() if _CLEAN in own]
    cells, worst_means = list[list[str]](), dict[int, float]()
    for words, own in defences.items():
        rows = {name: layout.rows[row] for name, row in own.items()}
        texts = {name: _text(metric, row) for name, row in rows.items()}
        heard = [name for name in attacks if name in own and not _is_unheard(groups[own[name]])]
        texts |= dict.fromkeys(set(attacks) & own.keys() - set(heard), "no attacker took part")
        worst = "unknown"
        if name := (min if higher else max)(heard, key=lambda each: rows[each]["mean"], default=""):
            worst = f"{texts[name]} ({name})"
            if heard == attacks and not any(
                rows[n]["failed"] + rows[n]["unfinished"] for n in heard
            ):
                worst_means[len(cells)] = rows[name]["mean"]
            else:  # an attack that ends a run may be the worst of all
                worst += " or worse"
        cost = _cost(groups[own[_CLEAN]], clean, metric) if _CLEAN in own else ""
        scores = (texts.get(name, "no score") for name in attacks)
        cells.append([" ".join(words), texts.get(_CLEAN, ""), cost, *scores, worst])
    header = ["Defence", _CLEAN, "Minus the plain mean", *attacks, "Worst case"]
    caption = (
        f"The score is {heading_of(metric)}. {layout.caption([])} The difference from the plain "
        "mean is with no attacker, seed by seed. The worst case is over these attacks alone."
    )
    notes = layout.notes + ["Add runs with faults.clients=0 to see each defence's cost."] * (
        not clean
    )
    top = (max if higher else min)(worst_means.values(), default=None)
    is_one_task = len({group.samples for group in groups}) == 1 and len(worst_means) > 1
    best = {
        (row, len(header) - 1) for row, mean in worst_means.items() if mean == top and is_one_task
    }
    return Table(header, cells, caption, notes, [title(list(w)) for w in defences], best)


def _is_unheard(group: Group) -> bool:
    return any(run.summary.get("attackers_unheard") for run in group.runs.values())


def _attack_on(group: Group, everyone: list[Group]) -> str:
    """Return its kind, with the keys in which it differs from others of that kind."""
    settings = group.settings
    if not settings.get("faults.clients"):
        return _CLEAN
    kind = settings["faults.kind"]
    attacked = [g.settings for g in everyone if g.settings.get("faults.clients")]
    alike = [each for each in attacked if each["faults.kind"] == kind]
    peers = {"clients": attacked} | dict.fromkeys(KEYS_OF.get(kind, ()), alike)
    varied = (
        k for k, own in peers.items() if len({identity(s.get(f"faults.{k}")) for s in own}) > 1
    )
    return " ".join(
        [
            kind,
            *(
                f"{key.replace('clients', 'attackers')}={identity(settings.get(f'faults.{key}'))}"
                for key in varied
            ),
        ]
    )


def _text(metric: str, row: dict[str, float]) -> str:
    lost = row["failed"] + row["unfinished"]
    seeds = f" ({row['seeds']} of {row['seeds'] + lost} seeds)" * bool(lost)
    return score_text(metric, row["mean"], row["mean_interval"]) + seeds


def _cost(group: Group, clean: list[Group], metric: str) -> str:
    def others(each: Group) -> str:
        ours = (*_OF_ATTACKS, "aggregator.", "train.client_momentum")
        return identity({k: v for k, v in each.settings.items() if not k.startswith(ours)})

    for plain in clean:
        settings = plain.settings
        is_plain = settings["aggregator.name"] == "mean" and not settings.get(
            "train.client_momentum"
        )
        if (
            is_plain
            and others(plain) == others(group)
            and (seeds := pairing.pairs(group, plain, metric))
        ):
            mean, spread = named_estimate(
                "", group.scores(metric, seeds) - plain.scores(metric, seeds)
            ).values()
            return score_text(metric, mean, spread, "+")
    return ""
