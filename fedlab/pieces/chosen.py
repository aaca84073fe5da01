"""The pieces that a run's keys choose."""

from fedlab.config.catalog import PIECES
from fedlab.config.schema import Config
from fedlab.core.payload import Tensors
from fedlab.models.architecture import Architecture
from fedlab.pieces import faults
from fedlab.pieces.averaging import WeightedMean
from fedlab.pieces.base import Aggregator, Piece, UploadTransform
from fedlab.pieces.vectors import trained_part
from fedlab.setup import Setup
from fedlab.support.errors import InputError


def pieces_of(config: Config) -> list[Piece]:
    return [getattr(config, group) for group in PIECES]


def has_error_feedback(config: Config) -> bool:
    return getattr(config.compression, "error_feedback", False)


def check_pieces(setup: Setup, *, averages: bool, needs_everyone: bool) -> list[str]:
    """Refuse pieces that do not go with the method, and return notes for the user."""
    config, method = setup.config, f"method={setup.config.method.name}"
    asked = config.pieces
    if config.faults.clients:
        asked.append(f"faults.clients={config.faults.clients}")
    if asked and not averages:
        raise InputError(f"{asked[0]} is for methods that average weights, and {method} does not.")
    for piece in pieces_of(config):
        piece.require_fit(setup)
    if config.faults.dropout and needs_everyone:
        raise InputError(f"{method} needs every client in every round: leave out faults.dropout.")
    return [note for piece in pieces_of(config) for note in piece.notes(setup)] + faults.check(
        setup
    )


def aggregator_for(setup: Setup, averaged: Architecture) -> Aggregator:
    # The last group comes first, since privacy has the better reason to refuse a combination.
    found = (piece.aggregator(setup, averaged) for piece in reversed(pieces_of(setup.config)))
    return next(filter(None, found), WeightedMean())


def uploads_for(setup: Setup, averaged: Architecture, sent: Tensors) -> list[UploadTransform]:
    """Return the transforms of a round in which the clients are `sent` these tensors."""
    start = trained_part(sent, averaged)
    found = (piece.upload(start) for piece in pieces_of(setup.config))
    return list(filter(None, (faults.corruption(setup, start), *found)))
