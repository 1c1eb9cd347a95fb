"""Which photos of a batch a person should see first, and which may be of a new species.

Both compare the batch's photos with each other, which no single prediction can do.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

ROUNDS, SHARPNESS = 3, 35  # of the soft k-means that guesses the batch's classes
NEIGHBOURS, NEIGHBOUR_WEIGHT = 5, 0.6
STRANGE_SHARE = 0.15  # of a batch, which is grouped along with the refused photos
MOST_GROUPED, MOST_GROUPS = 3000, 30
ROWS_AT_ONCE = 1024


def most_instructive(
    vectors: Tensor, nearest: Tensor, sums: Tensor, counts: Tensor, how_many: int
) -> list[int]:
    """Chooses photos one by one, each to bring a class's mean nearest to where it should be.

    The most doubtful photos can teach less than random ones, as they pull a mean towards the
    class's edge. `vectors` are (photos, width) and `nearest` their predicted classes' numbers.
    The classes have (classes, width) `sums` of `counts` vectors.
    """
    shares = _guessed_classes(vectors, nearest, sums)  # (photos, classes)
    counts = counts.float().clone()
    means = sums / counts[:, None]
    targets = (sums + shares.T @ vectors) / (counts + shares.sum(0))[:, None]
    # A photo x moves a mean m by (x - m) / (count + 1). With e = m - target, the squared error
    # then falls by -2 step e.(x - m) - step^2 |x - m|^2.
    on_targets, on_means = vectors @ targets.T, vectors @ means.T
    lengths, chosen = vectors.square().sum(1, keepdim=True), list[int]()
    for _ in range(min(how_many, len(vectors))):
        step = 1 / (counts + 1)
        along_error = on_means - on_targets - ((means - targets) * means).sum(1)
        distances = lengths - 2 * on_means + means.square().sum(1)
        gains = (shares * (-2 * step * along_error - step**2 * distances)).sum(1)
        gains[chosen] = -torch.inf
        chosen.append(best := int(gains.argmax()))
        counts += shares[best]
        moves = shares[best] / counts
        means = means.lerp(vectors[best], moves[:, None])
        on_means = on_means.lerp((vectors @ vectors[best])[:, None], moves)
    return chosen


def _guessed_classes(vectors: Tensor, nearest: Tensor, sums: Tensor) -> Tensor:
    """Improves the predictions by letting the batch's own photos move the classes' means."""
    shares, directions = one_hot(nearest, len(sums)).float(), normalize(vectors)
    for _ in range(ROUNDS):
        centres = normalize(sums + shares.T @ vectors)
        shares = (SHARPNESS * directions @ centres.T).softmax(1)
    return shares


def strangeness(vectors: Tensor, scores: Tensor) -> Tensor:
    """Rates each photo by how much more it resembles its neighbours than any known class.

    A low score alone marks blurred and odd photos too. Those of a new species also have each other.
    """
    if len(vectors) <= NEIGHBOURS:
        return -scores
    directions = normalize(vectors)
    found = [(rows @ directions.T).topk(NEIGHBOURS + 1) for rows in directions.split(ROWS_AT_ONCE)]
    # The first neighbour is the photo itself.
    likeness = torch.cat([one.values[:, 1:].mean(1) for one in found])
    neighbours = torch.cat([one.indices[:, 1:] for one in found])
    own = NEIGHBOUR_WEIGHT * _standardised(likeness) - _standardised(scores)
    return own + own[neighbours].mean(1)


def strange_groups(vectors: Tensor, scores: Tensor, is_refused: Tensor) -> list[list[int]]:
    """Groups the refused and the strangest photos by likeness, the likeliest new species first."""
    from sklearn.cluster import AgglomerativeClustering  # slow to import, and only a page needs it

    strange = strangeness(vectors, scores)
    ranked = strange.argsort(descending=True)
    is_chosen = is_refused.clone()
    is_chosen[ranked[: int(STRANGE_SHARE * len(ranked))]] = True
    chosen = ranked[is_chosen[ranked]][:MOST_GROUPED]
    how_many = min(MOST_GROUPS, math.isqrt(len(chosen)))
    if how_many < 2:
        return [chosen.tolist()] if how_many else []
    directions = normalize(vectors[chosen])
    numbers = torch.from_numpy(AgglomerativeClustering(how_many).fit_predict(directions.numpy()))
    groups = []
    for number in range(how_many):
        members, own = chosen[numbers == number], directions[numbers == number]
        groups.append(members[(own @ own.mean(0)).argsort(descending=True)].tolist())
    return sorted(groups, key=lambda members: -float(strange[members].mean()))


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=1e-9)
