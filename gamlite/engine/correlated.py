"""The parameters of correlated random effects, and REML's derivatives where X'WX is sparse.

Each level's effects have the covariance Σ. The working coordinates follow its eigenvectors, so that the penalty
stays diagonal: Σ = diag(1 / lam), with the largest variance first. Nearby, Σ = L diag(exp(-ρ)) L', where the unit lower
triangular L has the *shears* t. After each move the coordinates are turned again. So a variance of zero, or a
correlation of ±1, is just a lam at the top of its range.

The exact Hessian needs all of V. Its trace is replaced by the quadratic form whose expectation it is, which needs only
solves: the average information of Gilmour, Thompson and Cullis (1995).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from gamlite.arrays import Array
from gamlite.engine.objective import WorkingModel
from gamlite.engine.penalties import Correlated, Penalties
from gamlite.engine.step import PenalisedStep
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.dense import add_diagonal, solve
from gamlite.linalg.maps import Rotation

# For differences of the gradient, which is good to about ten digits.
_NUDGE = 1e-5


def sheared(model: WorkingModel, penalties: Penalties, lam: Array, shears: Array) -> tuple[WorkingModel, Array]:
    """The same working model and the eigenvalues lam, along the axes of the sheared covariances."""
    axes, lam, end = {}, lam.copy(), 0
    for block in penalties.correlated:
        lower = np.eye(block.width)
        start, end = end, end + len(block.pairs[0])
        lower[block.pairs] = shears[start:end]
        vectors, roots, _, _ = lapack.dgesdd(lower / np.sqrt(lam[block.lam]))
        # The nearest of the equivalent signs, so that a shear keeps its meaning from one move to the next.
        vectors *= np.where(vectors.diagonal() < 0, -1, 1)
        lam[block.lam], axes[block.start] = roots**-2, (block.levels, vectors)
    return rotated(model, Rotation(axes)), lam


def rotated(model: WorkingModel, rotation: Rotation) -> WorkingModel:
    leading = model.gram.sizes[0] - model.gram.sizes[1]

    inverse = Rotation(
        {start: (levels, solve(axes, np.eye(len(axes)))) for start, (levels, axes) in rotation.axes.items()}
    )

    def turned(vector: Array, by: Rotation = rotation.T) -> Array:
        return np.concatenate([vector[:leading], by @ vector[leading:]])

    return model._replace(
        coordinates=replace(model.coordinates, to_raw=model.coordinates.to_raw.then(rotation)),
        at=turned(model.at, inverse),
        score=turned(model.score),
        gram=model.gram.rotated(rotation),
        trace_gradient=None if model.trace_gradient is None else turned(model.trace_gradient),
    )


def moment_estimates(penalties: Penalties, step: PenalisedStep, dispersion: float) -> Array:
    """The estimated ρ and the shears, with those of the eliminated terms from the spread of each level's own estimates.

    At least a tenth of that spread is left once its sampling variance is taken off.
    """
    information = step.model.gram.diagonal() + 1e-300
    shrinkage = information / (information + step.penalty.diagonal)
    effects, rho, shears = step.coefficients / np.sqrt(dispersion), np.log(step.lam), []
    spreads = penalties.eigenvalues @ effects**2
    variances = np.maximum(spreads - (penalties.eigenvalues > 0) @ (shrinkage**2 / information), spreads / 10)
    variances = variances / ((penalties.eigenvalues > 0) @ shrinkage**2 + 1e-300) + 1e-300
    rho[penalties.is_of_eliminated] = -np.log(variances[penalties.is_of_eliminated])
    for block in penalties.correlated:
        by_level = effects[penalties.columns_of(block)].reshape(-1, block.width)
        scales = np.sqrt(variances[block.lam] / (spreads[block.lam] + 1e-300))
        covariance = by_level.T @ by_level * scales * scales[:, None]
        root = np.linalg.cholesky(covariance + np.diag(0.01 * variances[block.lam]))
        rho[block.lam] = -2 * np.log(root.diagonal())
        shears.append((root / root.diagonal())[block.pairs])
    return np.concatenate([rho[penalties.is_estimated], *shears])


def differenced_hessian(
    penalties: Penalties,
    step: PenalisedStep,
    gradient: Array,
    hessian: Array,
    gradient_at: Callable[[WorkingModel, Array], Array],
) -> Array:
    """The Hessian with the eliminated terms' rows and columns from forward differences of the gradient."""
    estimated, columns = np.flatnonzero(penalties.is_estimated), {}
    for k in np.flatnonzero(penalties.is_of_eliminated[estimated]).tolist():
        lam = step.lam.copy()
        lam[estimated[k]] *= np.exp(_NUDGE)
        columns[k] = gradient_at(step.model, lam) - gradient
    shears = [(block, i, j) for block in penalties.correlated for i, j in zip(*block.pairs, strict=True)]
    for k, (block, i, j) in enumerate(shears, len(estimated)):
        # A shear of the coordinates themselves keeps lam, and at the optimum has the same second derivatives.
        axes = {other.start: (other.levels, np.eye(other.width)) for other in penalties.correlated}
        axes[block.start][1][i, j] = _NUDGE
        columns[k] = gradient_at(rotated(step.model, Rotation(axes)), step.lam) - gradient
    own, differences = list(columns), np.array(list(columns.values())).reshape(-1, len(gradient)) / _NUDGE
    hessian = hessian.copy()
    hessian[own], hessian[:, own] = differences, differences.T
    return (hessian + hessian.T) / 2


def shear_directions(penalties: Penalties, penalty: Array, vector: Array) -> Array:
    """For each shear, a row with dΣ S times the vector. `penalty` is the diagonal of S."""
    rows = []
    for block in penalties.correlated:
        own = penalties.columns_of(block)
        by_level, lam = vector[own].reshape(-1, block.width), penalty[own][: block.width]
        for i, j in zip(*block.pairs, strict=True):
            rows.append(np.zeros(len(vector)))
            direction = rows[-1][own].reshape(-1, block.width)
            direction[:, i], direction[:, j] = by_level[:, j], by_level[:, i] * lam[i] / lam[j]
    return np.array(rows).reshape(len(rows), len(vector))


def covariance_gradient(
    penalties: Penalties, block: Correlated, step: PenalisedStep, integrated: Covariance, dispersion: float, pull: Array
) -> Array:
    """Twice the criterion's gradient in the entries of one Σ. `pull` is V times the trace gradient."""
    own = penalties.columns_of(block)
    lam, effects, pulls = step.lam[block.lam], *(v[own].reshape(-1, block.width) for v in (step.coefficients, pull))
    through_weights = pulls.T @ effects
    squares = integrated.level_sums(own, block.width) + effects.T @ effects / dispersion
    return block.levels * np.diag(lam) - lam[:, None] * (squares - (through_weights + through_weights.T) / 2) * lam


def average_information(
    penalties: Penalties, step: PenalisedStep, integrated: Covariance, dispersion: float, pull: Array
) -> tuple[Array, Array, Array]:
    """In the estimated ρ and the shears: twice the gradient, about twice the Hessian, and the gradient of Dp / φ."""
    dS, penalty, coefficients = penalties.derivatives(step.lam), step.penalty, step.coefficients
    shares = dS / np.maximum(penalty.diagonal, 1e-300)
    directions = np.concatenate([-shares * coefficients, shear_directions(penalties, penalty.diagonal, coefficients)])
    penalised = directions * penalty.diagonal
    misfit = -penalised @ coefficients / dispersion
    gradient = misfit + penalised @ pull
    gradient[: len(dS)] += dS @ integrated.diagonal() - shares.sum(axis=1)
    hessian = penalised @ (step.covariance @ (step.model.gram @ directions.T)) / dispersion
    hessian = (hessian + hessian.T) / 2

    # What is left is the curvature of Σ itself in these parameters.
    add_diagonal(hessian[: len(dS), : len(dS)], -gradient[: len(dS)])
    end = len(dS)
    for block in penalties.correlated:
        by_entry = covariance_gradient(penalties, block, step, integrated, dispersion, pull)
        (i, j), variances = block.pairs, 1 / step.lam[block.lam]
        own = end + np.arange(len(i))
        end += len(i)
        rho = penalties.is_estimated[: block.lam.start].sum() + j
        gradient[own] = 2 * variances[j] * by_entry[i, j]
        hessian[own[:, None], own] += 2 * variances[j] * by_entry[i[:, None], i] * (j[:, None] == j)
        hessian[own, rho] -= gradient[own]
        hessian[rho, own] -= gradient[own]
    return gradient, hessian, misfit
