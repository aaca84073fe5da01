"""Which pieces go together, and with which methods."""

from fedlab.config.schema import Krum, TrimmedMean
from fedlab.errors import InputError, listing
from fedlab.pieces.faults import faulty_clients
from fedlab.pieces.robust import fewest_replies
from fedlab.setup import Setup


def check_pieces(setup: Setup, *, averages: bool, needs_everyone: bool) -> None:
    """Refuses what makes no sense, and notes what the user should know."""
    config, method = setup.config, f"method={setup.config.method.name}"
    aggregator, faults, cohort = config.aggregator, config.faults, setup.cohort_size
    asked = config.pieces + [f"faults.clients={faults.clients}"] * bool(faults.clients)
    if asked and not averages:
        raise InputError(f"{asked[0]} is for methods that average weights, and {method} does not.")
    if faults.dropout and needs_everyone:
        raise InputError(f"{method} needs every client in every round: leave out faults.dropout.")
    if config.privacy.name != "none" and aggregator.name != "mean":
        raise InputError(
            f"The noise of privacy={config.privacy.name} is scaled for a sum, and "
            f"aggregator={aggregator.name} can depend more on one client. Choose one of them."
        )
    if config.privacy.name != "none" and config.round.quorum > 1:
        raise InputError("Under privacy a round may have no client at all: leave out round.quorum.")
    if isinstance(aggregator, Krum) and cohort < fewest_replies(aggregator):
        raise InputError(
            f"aggregator=krum with faulty={aggregator.faulty} and keep={aggregator.keep} needs "
            f"{fewest_replies(aggregator)} clients in a round, and there are {cohort}."
        )
    if isinstance(aggregator, TrimmedMean) and cohort < fewest_replies(aggregator):
        raise InputError(
            f"aggregator.trim={aggregator.trim:g} of {cohort} clients trims none. Raise it."
        )
    if config.privacy.name != "none" and config.method.name == "custom":
        setup.notes.append(
            "epsilon holds only if your method reads the replies by `average` alone."
        )
    if faults.clients >= len(setup.clients):
        raise InputError(f"faults.clients={faults.clients} leaves no client without a fault.")
    if faults.clients:
        names = listing(setup.clients[client] for client in faulty_clients(setup))
        setup.notes.append(f"These clients send wrong updates ({faults.kind}): {names}.")
