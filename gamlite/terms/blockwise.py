"""`t2`: a tensor product in which each coefficient has one penalty at most.

Each margin is split into its free functions and its penalised ones, which are scaled so that their penalty is the
identity. Each product of such blocks then has its own ridge penalty (Wood, Scheipl and Faraway 2013, *Straightforward
intermediate rank tensor product smoothing in mixed models*).
"""

from functools import reduce
from itertools import product

import numpy as np

from gamlite.linalg.dense import right_singular
from gamlite.terms.base import product_transform
from gamlite.terms.penalised import Penalised, Spectrum


def blockwise_spectrum(margins: list[Penalised], full: bool) -> Spectrum:
    """The last margin runs fastest. With `full`, each free function is a block of its own."""
    rotations, blocks = [], []
    for margin in margins:
        values, vectors = right_singular(margin.root)
        rotations.append(np.hstack([margin.null, vectors / values]))
        # Block 0 is the penalised one.
        blocks.append([1 + place if full else 1 for place in range(margin.null.shape[1])] + [0] * len(values))
    cells = np.array(list(product(*blocks)))
    is_penalised = (cells == 0).any(axis=1)
    penalties = (np.unique(cells[is_penalised], axis=0)[:, None] == cells).all(axis=2).astype(float)
    transform = product_transform(tuple(m.basis for m in margins[::-1]), [m.transform for m in margins[::-1]])
    assert transform is not None
    free_first = np.argsort(is_penalised, kind="stable")
    return Spectrum(transform, reduce(np.kron, rotations)[:, free_first], penalties[:, free_first])
