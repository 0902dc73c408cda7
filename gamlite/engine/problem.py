"""What the engine is given, and what it hands back."""

from dataclasses import dataclass

from gamlite.arrays import Array
from gamlite.engine.coordinates import Coordinates
from gamlite.engine.criteria import REML, CriterionMaker
from gamlite.engine.divergence import Divergence
from gamlite.engine.objective import Objective
from gamlite.engine.penalties import Penalties
from gamlite.linalg.covariance import Covariance
from gamlite.linalg.gram import Gram


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """`coordinates` make the `penalties` diagonal, and may still have aliased columns.

    `constraints` are runs of the user's coefficients β, each with a C for which Cβ >= 0 must hold.
    If it `backfits`, each working model is solved by sweeps.
    If it `is_marginal`, its marginal likelihood is wanted even where no lam is estimated.
    """

    objective: Objective
    coordinates: Coordinates
    penalties: Penalties
    constraints: tuple[tuple[slice, Array], ...] = ()
    criterion: CriterionMaker = REML
    backfits: bool = False
    is_marginal: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """In working coordinates. `gram` is X'WX at the final Fisher weights, and `covariance` omits the dispersion.

    `score` is X'W times the working residuals. `raw_gram` is X'WX of the raw columns that are not eliminated, and
    `raw_means` are the unweighted means of all, over the rows that do not diverge. `rho_hessian`, in the estimated
    log lam and then any shears, `reml_dispersion` and `determinants` are those of REML or ML.
    `edf_matrix` is F where that is not (X'WX + S)⁻¹X'WX: under
    constraints, or beside local regressions. `meat` is the covariance of the score, where that is not X'WX.
    """

    coordinates: Coordinates
    coefficients: Array
    covariance: Covariance
    gram: Gram
    penalties: Penalties
    lam: Array
    raw_gram: Array
    raw_means: Array
    score: Array
    deviance: float
    converged: bool
    rho_hessian: Array | None = None
    reml_dispersion: float | None = None
    determinants: float | None = None
    edf_matrix: Array | None = None
    divergence: Divergence | None = None
    meat: Gram | None = None

    @property
    def penalty(self) -> Array:
        """The diagonal of S."""
        return self.lam @ self.penalties.eigenvalues
