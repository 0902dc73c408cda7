"""A model without its rows, which keeps the statistics that would take a pass over them."""

from dataclasses import dataclass
from functools import cached_property

from gamlite.results.model import Model
from gamlite.state import Record, State

# The cached properties of a Model that take a pass.
STATISTICS = ("dispersion", "null_deviance", "log_likelihood", "rsquared_adj", "loocv")


@dataclass(frozen=True)
class Fingerprint:
    """A checksum of each whole column, which tells whether two fits had the same rows in the same order."""

    response: int
    weights: int
    columns: dict[str, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class RowlessModel(Model):
    """Its source is an Outline, and its `remarks` include those on the size of its bases."""

    statistics: dict[str, float]
    fingerprint: Fingerprint

    def __post_init__(self) -> None:
        vars(self).update({name: self.statistics[name] for name in STATISTICS if name in self.statistics})

    @cached_property
    def loocv(self) -> float:
        """Reached only by a fit that claims no leverages, which then says so."""
        self.predictor.covariance()
        return super().loocv

    def state(self) -> State:
        found = self.fingerprint
        checksums = {"response": found.response, "weights": found.weights, "columns": found.columns}
        return super().state() | {"statistics": self.statistics, "checksums": checksums}


def restore_model(saved: Record) -> Model:
    if "statistics" not in saved:
        return Model.restore(saved)
    checksums = saved.section("checksums")
    fingerprint = Fingerprint(
        checksums.take("response", int), checksums.take("weights", int), checksums.mapping("columns", int)
    )
    return RowlessModel.restore(saved, statistics=saved.mapping("statistics", float), fingerprint=fingerprint)
