"""The arguments of `ridge`, `lasso` and `elastic_net`, checked and turned into a method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gamlite.arrays import Array
from gamlite.errors import FormulaError, check_choice, listing, suggestion
from gamlite.paths.groups import GroupShrinkage
from gamlite.paths.shrinkage import Shrinkage
from gamlite.terms.spec import Spec

# A hundred times the default grid. Each penalty is a fit in every fold.
MAX_PENALTIES = 10_000


@dataclass(frozen=True, eq=False)
class PenaltyOptions:
    """The arguments as the user gave them."""

    title: str
    l1_ratio: float
    lam: Any
    standardize: bool
    unpenalized: str | Sequence[str]
    penalties: Mapping[str, float] | None
    nonnegative: bool
    unit: str = "column"

    def __post_init__(self) -> None:
        check_choice("standardize", self.standardize, (False, True))
        check_choice("nonnegative", self.nonnegative, (False, True))
        check_choice("unit", self.unit, ("column", "term"))
        if self.unit == "term" and self.nonnegative:
            raise ValueError(
                "nonnegative=True does not go with unit='term': the signs of a term's coefficients depend on its "
                "coding, which the group lasso ignores."
            )
        if self.unit == "term" and not self.l1_ratio:
            raise ValueError("unit='term' selects whole terms, and l1_ratio=0 selects nothing. Use ridge().")
        if not isinstance(self.penalties, Mapping | None):
            raise ValueError(
                f"penalties must be a dict of terms and shares, as in {{'x': 4}}, not {self.penalties!r:.60}."
            )
        for label, share in (self.penalties or {}).items():
            if isinstance(share, bool) or not (isinstance(share, Real) and 0 <= float(share) < np.inf):
                raise ValueError(f"penalties gives {label!r} the share {share!r}. It must be finite, and zero or more.")

    @property
    def _free_labels(self) -> tuple[str, ...]:
        return (self.unpenalized,) if isinstance(self.unpenalized, str) else tuple(self.unpenalized)

    def arguments(self) -> dict[str, Any]:
        """What a fit keeps, to be run again. A saved fit names only those of the optional ones that it used."""
        arguments: dict[str, Any] = {
            "lam": self._lams(),
            "standardize": self.standardize,
            "unpenalized": self._free_labels,
        }
        if self.penalties:
            arguments["penalties"] = {label: float(share) for label, share in self.penalties.items()}
        if self.nonnegative:
            arguments["nonnegative"] = True
        if self.unit == "term":
            arguments["unit"] = self.unit
        return arguments

    def method(self, spec: Spec) -> Shrinkage:
        common: dict[str, Any] = {
            "l1_ratio": float(self.l1_ratio),
            "lams": self._lams(),
            "standardize": self.standardize,
            "shares": self._shares(spec),
            "nonnegative": self.nonnegative,
        }
        if self.unit == "column" or not spec.terms:
            title = f"{self.title}, with no negative slope" if self.nonnegative else self.title
            return Shrinkage(title, **common)
        edges = np.unique(np.cumsum([0, *(len(term.names) for term in spec.terms)]))
        return GroupShrinkage(f"Group {self.title.lower()}", edges=edges, **common)

    def _lams(self) -> Array | None:
        if self.lam is None:
            return None
        lams = np.atleast_1d(self.lam)
        if lams.ndim != 1 or not len(lams) or lams.dtype.kind not in "fiu" or not ((lams >= 0) & (lams < np.inf)).all():
            raise ValueError(f"lam={self.lam!r:.60} must be a finite number, zero or more, or a list of them.")
        if len(lams) > MAX_PENALTIES:
            raise ValueError(f"lam has {len(lams):,} values, and the limit is {MAX_PENALTIES:,}. Use a coarser grid.")
        return np.unique(lams.astype(float))[::-1].copy()

    def _shares(self, spec: Spec) -> Array:
        """Each column's share of the penalty."""
        shares = np.ones(spec.layout.size)
        given = [("unpenalized", label, 0.0) for label in self._free_labels]
        given += [("penalties", label, share) for label, share in (self.penalties or {}).items()]
        if given:
            terms = {term.label: term for term in spec.terms}
            respelt = {_spelling(label): term for label, term in terms.items()}
            found: dict[str, float] = {}
            for argument, label, share in given:
                if (term := terms.get(label) or respelt.get(_spelling(label))) is None:
                    raise FormulaError(
                        f"{argument} names {label!r}, which is not a term.{suggestion(label, terms)} "
                        f"The terms are {listing(terms, 12)}."
                    )
                if found.setdefault(term.label, share) != share:
                    raise FormulaError(f"{term.label} is given two shares of the penalty. Name it once.")
                shares[spec.layout.coefficients[term]] = share
            if not shares[spec.intercept :].any():
                cause = "penalties frees" if self.penalties else "unpenalized names"
                raise FormulaError(f"{cause} every term, which leaves nothing to shrink. Use lm() or glm().")
        return shares[spec.intercept :]


def _spelling(label: object) -> tuple[str, ...]:
    """The same whatever the spaces, and the order of an interaction."""
    return tuple(sorted(str(label).replace(" ", "").split(":")))
