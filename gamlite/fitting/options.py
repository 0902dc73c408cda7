"""How a model is to be fitted."""

from dataclasses import dataclass

from gamlite.engine.criteria import GCV, REML, Criterion
from gamlite.engine.leave_one_out import LOOCV
from gamlite.errors import check_choice

CRITERIA: dict[str, type[Criterion]] = {"REML": REML, "GCV": GCV, "LOOCV": LOOCV}


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """As `gam` and `glm` take them. `knots` is the first size of a basis that grows, if it is not the usual one."""

    criterion: str = "REML"
    solver: str = "auto"
    select: bool = False
    firth: bool = False
    knots: int | None = None

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("solver", self.solver, ("auto", "direct", "backfit"))
        check_choice("select", self.select, (False, True))
        check_choice("firth", self.firth, (False, True))


DEFAULT_OPTIONS = FitOptions()
