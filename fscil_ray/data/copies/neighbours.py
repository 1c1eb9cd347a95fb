"""Finds the sketches that look alike, without comparing each with all the others."""

from collections.abc import Iterator

import numpy as np

FREQUENCIES = 8  # the lowest of a sketch's, in each direction
LEAF = 256  # sketches that are all compared with each other
NEIGHBOURS = 4
MOST_DISTANCE = 0.25  # between two outlines
ROWS_AT_ONCE = 8192


def outlines_of(sketches: np.ndarray) -> np.ndarray:
    """(sketches, side, side) as unit vectors that no mirroring or quarter turn changes."""
    side = sketches.shape[-1]
    waves = np.cos(np.outer(range(FREQUENCIES), np.arange(side) + 0.5) * np.pi / side)
    waves = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
    rows, columns = np.triu_indices(FREQUENCIES)
    outlines = np.empty((len(sketches), 2 * len(rows)), np.float32)
    for start in range(0, len(sketches), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        # Mirroring changes only the signs of a cosine transform, and turning also transposes it.
        sizes = np.abs(waves @ sketches[part] @ waves.T)
        sizes[:, 0, 0] = 1  # in place of the brightness, which a blank sketch has alone
        upper, lower = sizes[:, rows, columns], sizes[:, columns, rows]
        both = np.hstack([np.maximum(upper, lower), np.minimum(upper, lower)])
        outlines[part] = both / np.linalg.norm(both, axis=1, keepdims=True)
    return outlines


def near_pairs(outlines: np.ndarray, members: np.ndarray, attempt: int) -> Iterator[np.ndarray]:
    """Batches of pairs of members, (pairs, 2), nearest first.

    An attempt may part two that are near. Each further one divides the members in another way.
    """
    for leaf in _leaves(outlines, members, attempt):
        cosines = outlines[leaf] @ outlines[leaf].T
        np.fill_diagonal(cosines, -1)
        rows, found = np.arange(len(leaf)), []
        for _ in range(NEIGHBOURS):
            nearest = cosines.argmax(1)
            is_near = cosines[rows, nearest] >= 1 - MOST_DISTANCE**2 / 2
            found.append(np.column_stack([leaf, leaf[nearest]])[is_near])
            cosines[rows, nearest] = cosines[nearest, rows] = -1
        pairs = np.sort(np.concatenate(found))
        yield pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def _leaves(outlines: np.ndarray, members: np.ndarray, attempt: int) -> Iterator[np.ndarray]:
    """Halves the members again and again, across the line between two of them."""
    if len(members) <= LEAF:
        yield members
        return
    # Members are in the order of their digests, so any two are a random pair.
    direction = outlines[members[2 * attempt]] - outlines[members[2 * attempt + 1]]
    parts = np.array_split(members, len(members) // ROWS_AT_ONCE + 1)
    places = np.concatenate([outlines[part] @ direction for part in parts])
    for half in np.array_split(members[np.argsort(places, kind="stable")], 2):
        yield from _leaves(outlines, np.sort(half), attempt)
