"""How a model is to be fitted."""

from dataclasses import dataclass
from functools import partial
from math import inf
from numbers import Real

from gamlite.engine.criteria import GCV, ML, REML, Criterion, CriterionMaker, Laplace
from gamlite.engine.leave_one_out import LOOCV
from gamlite.errors import check_choice
from gamlite.terms.series import AR1

CRITERIA: dict[str, type[Criterion]] = {"REML": REML, "ML": ML, "GCV": GCV, "LOOCV": LOOCV}


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """As `gam` and `glm` take them. `knots` is the first size of a basis that grows, if it is not the usual one."""

    criterion: str = "REML"
    gamma: float = 1.0
    solver: str = "auto"
    select: bool = False
    firth: bool = False
    knots: int | None = None
    correlation: AR1 | None = None
    # Whether ML's unpenalised coefficients maximise Laplace's approximation, and not just the penalised likelihood.
    laplace: bool = False

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        if not (isinstance(self.gamma, Real) and 1 <= self.gamma < inf):
            raise ValueError(f"gamma={self.gamma!r} must be a number, and at least 1.")
        if self.gamma != 1 and self.criterion != "GCV":
            raise ValueError(
                f"gamma is the cost of a degree of freedom in GCV, and {self.criterion} has none here. "
                "For mgcv's default method, add criterion='GCV'."
            )
        check_choice("solver", self.solver, ("auto", "direct", "backfit"))
        check_choice("select", self.select, (False, True))
        check_choice("firth", self.firth, (False, True))
        if not isinstance(self.correlation, AR1 | None):
            raise ValueError(f"correlation={self.correlation!r} must be a gl.AR1, as in gl.AR1('day', by='station').")

    @property
    def make_criterion(self) -> CriterionMaker:
        if self.gamma != 1:
            return partial(GCV, gamma=self.gamma)
        return Laplace if self.laplace else CRITERIA[self.criterion]

    @property
    def is_by_likelihood(self) -> bool:
        return self.criterion in ("REML", "ML") and self.solver != "backfit"


DEFAULT_OPTIONS = FitOptions()
