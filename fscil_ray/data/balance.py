"""Session plans in which every session has a like mix of taxa and of difficulty."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from fscil_ray.common.messages import did_you_mean, first_few
from fscil_ray.data.catalog import Catalog
from fscil_ray.data.emds7_taxa import TAXA
from fscil_ray.errors import UserError

MOST_ROUNDS = 20


def taxa_of(catalog: Catalog, column: str) -> dict[str, str]:
    """Returns each class's value in a table's column. `emds7` knows that set's own codes."""
    if (name := column.strip().lower()) == "emds7":
        return {label: TAXA.get(label[:4], "other") for label in catalog.labels}
    if name not in catalog.columns:
        raise UserError(
            f"protocol.taxonomy={column}: the data must be a table with that column."
            + did_you_mean(name, catalog.columns)
        )
    found = {label: catalog.columns[name].get(label, set()) for label in catalog.labels}
    if unclear := [label for label, taxa in found.items() if len(taxa) != 1]:
        raise UserError(f"These classes have no {column}, or several: {first_few(unclear)}.")
    return {label: taxon for label, (taxon,) in found.items()}


def balanced(
    order: Sequence[str],
    sessions: Sequence[range],
    may_be_base: set[str],
    taxa: Mapping[str, str],
    difficulty: Mapping[str, float],
) -> list[str]:
    """Swaps classes between sessions while that brings the sessions' means nearer to the whole's.

    A class is a vector of its taxon, one-hot, and its standardised difficulty.
    """
    names = list(Counter(taxa.get(label) for label in order))
    hardness = np.array([difficulty.get(label, 0.0) for label in order])
    kinds = np.eye(len(names))[[names.index(taxa.get(label)) for label in order]]
    traits = np.column_stack([kinds, hardness / (hardness.std() or 1)])
    traits -= traits.mean(0)
    places = list(range(len(order)))  # the class at each place of the order
    sums = [traits[numbers].sum(0) for numbers in sessions]
    for _ in range(MOST_ROUNDS):
        before = list(places)
        for (a, first), (b, second) in combinations(enumerate(sessions), 2):
            ours, theirs = (
                traits[places[first.start : first.stop]],
                traits[places[second.start : second.stop]],
            )
            moves = theirs - ours[:, None]  # what a swap adds to the first session's sum
            costs = np.square(sums[a] + moves).sum(-1) / len(first)
            costs += np.square(sums[b] - moves).sum(-1) / len(second)
            if a == 0:
                costs[:, [order[places[n]] not in may_be_base for n in second]] = np.inf
            i, j = np.unravel_index(costs.round(9).argmin(), costs.shape)
            if (
                costs[i, j]
                < sums[a] @ sums[a] / len(first) + sums[b] @ sums[b] / len(second) - 1e-9
            ):
                sums[a], sums[b] = sums[a] + moves[i, j], sums[b] - moves[i, j]
                places[first[i]], places[second[j]] = places[second[j]], places[first[i]]
        if places == before:
            break
    return [order[place] for place in places]
