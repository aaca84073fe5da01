"""A node's data under the terms that the server made from all nodes' descriptions."""

from dataclasses import replace

from fedlab.core.disclosure import Refusal
from fedlab.data.census import UNNAMED_LABELS_HELP
from fedlab.data.federated import FederatedData
from fedlab.data.preprocessing import Profile
from fedlab.nodes.handlers import own_log
from fedlab.readers.labels import look_of
from fedlab.support.errors import listing


def under_terms(
    data: FederatedData, classes: list[str], profile: Profile | None, dtype: str
) -> FederatedData:
    """Also make those checks across nodes that need what this node has withheld."""
    _require_named_classes(data.classes, classes)
    data = data.with_classes(classes)
    if profile is None:
        return data
    if data.raw_columns is None:
        return data.in_order_of(profile)
    if not data.is_public:
        _require_alike_columns(data, profile)
        data = _without_unscaled_values(data, profile)
    return data.preprocessed(profile, dtype)


def _require_named_classes(own: list[str], classes: list[str]) -> None:
    """To leave such rows out would flatter the score."""
    unnamed = {look_of(name) for name in own if name not in classes}
    if unnamed:
        own_log.error("No node names the labels %s.", listing(sorted(set(own) - set(classes))))
    if alike := [repr(name) for name in classes if look_of(name) in unnamed]:
        raise Refusal(
            f"It has a label that differs from {listing(alike)} only in letter case, spacing or a "
            "last mark. Spell them alike."
        )
    if unnamed:
        raise Refusal(
            f"It has a label that no node has often enough to name it. {UNNAMED_LABELS_HELP}"
        )


def _require_alike_columns(data: FederatedData, profile: Profile) -> None:
    assert data.profile is not None
    own = {feature.name: feature for feature in data.profile.features}
    for pooled in profile.features:
        ours = own[pooled.name]
        if (ours.categories and pooled.moments.count) or (ours.moments.count and pooled.categories):
            here, there = ("text", "numbers") if ours.categories else ("numbers", "text")
            raise Refusal(
                f"The column {pooled.name} holds {here} on this node and {there} on another. Make "
                "them alike, or leave it out with data.ignore."
            )


def _without_unscaled_values(data: FederatedData, profile: Profile) -> FederatedData:
    """A column that looks constant has no scale for the few values that this node withheld."""
    assert data.profile is not None
    assert data.raw_columns is not None
    own = {feature.name: feature.moments for feature in data.profile.features}
    places = {column.name: place for place, column in enumerate(data.raw_columns)}
    splits = data.splits
    for name, pooled in ((feature.name, feature.moments) for feature in profile.features):
        if pooled.count and pooled.is_constant and not (pooled + own[name]).is_constant:
            splits = {split: replace(s, x=s.x.clone()) for split, s in splits.items()}
            for shards in splits.values():
                column = shards.x[:, places[name]]
                column[~column.isnan()] = pooled.mean
    return replace(data, splits=splits)
