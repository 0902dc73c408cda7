"""Penalised logistic and Poisson paths, by proximal Newton steps (Lee, Sun and Saunders 2014).

Each step minimises the penalty plus a quadratic model of the loss, exactly. The answer depends only on the model's
gradient, so its Hessian is kept for as long as steps shrink quickly. Several lam are iterated side by side, because
a product with a few vectors costs little more than with one. Products with a large matrix are in single precision,
which halves their cost, for as long as a check in double shows that this moves the answer by less than the tolerance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gamlite.arrays import Array
from gamlite.engine.newton import halved
from gamlite.paths.likelihood import CanonicalLoss
from gamlite.paths.norms import Norm
from gamlite.paths.rows import compressed, sound_root
from gamlite.paths.watch import Tick

# A step has converged when its squared length, by the Hessian, is this share of the loss.
_TOLERANCE = 1e-12
# The Hessian is renewed when a squared step exceeds this share of the one before.
_SLOW = 0.03
# From a warm start a lam needs under ten steps, so this many means that it is diverging.
_MOST_STEPS = 100
# Lams side by side. Much further ahead, one Hessian no longer serves them all.
_WINDOW = 12
# Beyond this share of the columns, using them all is cheaper than a copy and a check of the rest.
_MOST_COPIED = 0.7
# A step need only be right to a thousandth of its length, as the next one corrects it.
_STEP_ACCURACY = 1e-6
# With fewer numbers in the matrix, its products are not where the time goes.
_LEAST_SINGLE = 2**17
# A Hessian in single precision still has three digits after its errors grow by this much.
_MOST_SINGLE_GROWTH = 1e3
# The rounding errors of single precision over those of double.
_SINGLE_NOISE = 2.0**29


class _Trial(NamedTuple):
    """Proposed coefficients, evaluated. `score` is that of the working columns."""

    coefficients: Array
    loss: float
    score: Array
    residuals: Array


@dataclass(eq=False)
class Iterate:
    """The search at one lam. `score` is current for the working columns only.

    The `solution` lies one last, small step beyond the coefficients at which the rest was evaluated.
    """

    l1: Array
    l2: Array
    coefficients: Array
    loss: float
    score: Array
    residuals: Array
    move: float = np.inf
    solution: Array | None = None
    # Under the Hessian in use: the latest proposal followed by its step, and how they changed from the one before.
    latest: Array | None = None
    change: Array | None = None

    def followed_by(self, l1: Array, l2: Array) -> "Iterate":
        return Iterate(l1, l2, self.coefficients, self.loss, self.score, self.residuals, change=self.change)

    def accelerated(self, proposal: Array, step: Array) -> Array:
        """The mixture of two proposals whose steps cancel best (Anderson 1965), with the latest one's signs.

        An old Hessian errs mostly along one direction, which the change shows. `step` is as the model's root maps it.
        """
        before, self.latest = self.latest, np.concatenate([proposal, step])
        if before is not None:
            self.change = self.latest - before
        if self.change is None:
            return proposal
        in_proposal, in_step = self.change[: len(proposal)], self.change[len(proposal) :]
        mixed = proposal - (in_step @ step) / (in_step @ in_step + 1e-300) * in_proposal
        return np.where(mixed * proposal > 0, mixed, proposal)

    def objective(self, norm: Norm, loss: float, coefficients: Array) -> float:
        return loss + norm.value(self.l1, coefficients) + self.l2 @ coefficients**2 / 2

    def accept(self, trial: _Trial, columns: Array) -> None:
        self.coefficients, self.loss, self.residuals = trial.coefficients, trial.loss, trial.residuals
        # Iterates start with their neighbour's score, which must not change.
        self.score = self.score.copy()
        self.score[columns] = trial.score


class ProximalNewton:
    """Follows falling penalties. `last` is the latest solution, with its score for every column."""

    def __init__(self, likelihood: CanonicalLoss, norm: Norm, tick: Tick) -> None:
        self.likelihood, self.norm, self.tick, self.converged = likelihood, norm, tick, True
        x, start = likelihood.x, likelihood.start()
        (loss,), (score,), (residuals,) = likelihood.evaluate(x, start[None])
        self.last = Iterate(start, start, start, loss, score, residuals)
        half_deviance = likelihood.half_deviance(x[:1], start[:1])
        self.saturated, self._least = loss - half_deviance, 1e-6 * half_deviance + likelihood.noise
        self._is_working = np.zeros(len(x), bool)
        self._renewed_for = self.last
        self._x, self._may_be_single = x[:0], True

    def follow(self, l1: Array, l2: Array, lams: Array) -> Iterator[Array]:
        """The solution for each lam times these penalties."""
        window: list[Iterate] = []
        width = _WINDOW if self.likelihood.x.shape[1] > 4 * len(l1) else 2
        finished = steps = 0
        is_stale = True
        while finished < len(lams):
            self.tick(finished / len(lams))
            for lam in lams[finished + len(window) : finished + width]:
                window.append((window[-1] if window else self.last).followed_by(lam * l1, lam * l2))
            if is_stale:
                self._renew(window)
            is_stale = self._step(window)
            if (steps := steps + 1) == _MOST_STEPS:
                window[0].solution, self.converged = window[0].coefficients, False
            done = list(takewhile(lambda one: one.solution is not None, window))
            self._complete_scores(done)
            for one in done:
                if steps < _MOST_STEPS and (self.norm.dual(one.score) > one.l1)[~self._is_working].any():
                    is_stale = True
                    break
                self.last, finished, steps = window.pop(0), finished + 1, 0
                assert one.solution is not None
                yield one.solution

    def _complete_scores(self, iterates: list[Iterate]) -> None:
        if iterates and not self._is_working.all():
            scores = np.array([one.residuals for one in iterates], float) @ self.likelihood.x.T
            for one, score in zip(iterates, scores, strict=True):
                one.score = score

    def _renew(self, window: list[Iterate]) -> None:
        """Take in the columns that may enter soon, and a new Hessian."""
        x, first = self.likelihood.x, window[0]
        self._complete_scores(window)
        # A later point serves more iterates. If it has not served the first, it gets its own.
        at = first if self._renewed_for is first else window[2 * len(window) // 3]
        self._renewed_for = first
        self._is_working |= self.norm.dual(first.score) >= 0.8 * window[-1].l1
        self._is_working |= self.norm.dual(np.abs(first.coefficients)) > 0
        if self._is_working.mean() > _MOST_COPIED:
            self._is_working[:] = True
        self._columns = np.flatnonzero(self._is_working)
        was_single, start = self._is_single, at.coefficients[self._columns]
        x = x if self._is_working.all() else x[self._columns]
        root = self._single_root(x, start, self._tolerance(at))
        if root is None:
            self._x, root = x, compressed(x * np.sqrt(self.likelihood.working_weights(x, start)))
            if was_single:
                for one, trial in zip(window, self._tried([one.coefficients for one in window]), strict=True):
                    one.accept(trial, self._columns)
        self._model = self.norm.of_columns(self._columns).solver(root, start, _STEP_ACCURACY)
        for one in window:
            one.move, one.solution, one.latest, one.change = np.inf, None, None, None

    @property
    def _is_single(self) -> bool:
        return bool(self._x.dtype == np.float32)

    def _single_root(self, x: Array, start: Array, tolerance: float) -> Array | None:
        """Go on in single precision and give the Hessian's root, if that is worth while and accurate enough."""
        if not (self._may_be_single and x.size >= _LEAST_SINGLE and x.shape[1] > len(x)):
            return None
        # Columns only ever join, so the same number of them are the same ones.
        if not (self._is_single and len(self._x) == len(x)):
            self._x = x.astype(np.float32)
        weighted = self._x * np.sqrt(self.likelihood.working_weights(self._x, start), dtype=np.float32)
        hessian = (weighted @ weighted.T).astype(float)
        # A column of zeros has no score, so any curvature keeps it at zero.
        hessian[np.diag_indices(len(x))] += hessian.diagonal() == 0
        if (root := sound_root(hessian, _MOST_SINGLE_GROWTH)) is not None:
            (exact,), (rounded,) = (self.likelihood.evaluate(own, start[None])[1] for own in (x, self._x))
            error = solve_triangular(root, rounded - exact, lower=True, check_finite=False)
            if error @ error <= tolerance:
                return root
        self._may_be_single = False
        return None

    def _tolerance(self, one: Iterate) -> float:
        return _TOLERANCE * max(one.loss - self.saturated, self._least)

    def _tried(self, proposals: list[Array]) -> list[_Trial]:
        results = self.likelihood.evaluate(self._x, np.array(proposals)[:, self._columns])
        return list(map(_Trial, proposals, *results))

    def _step(self, window: list[Iterate]) -> bool:
        """One step for each iterate that is not done. Gives whether the Hessian should be renewed."""
        columns, model, first = self._columns, self._model, window[0]
        moving, proposals, is_stale = [], [], False
        tolerance = self._tolerance(first)
        for one in (one for one in window if one.solution is None):
            fitted = one.coefficients[columns] @ model.x
            proposal = np.zeros(len(one.coefficients))
            proposal[columns] = model.solve(
                fitted, one.score[columns], one.l1[columns], one.l2[columns], model.everything
            )
            move = float(model.residual @ model.residual + one.l2 @ (proposal - one.coefficients) ** 2)
            proposal = one.accelerated(proposal, model.residual)
            # What a step leaves is smaller than the step by about the rate at which they shrink, which is uneven.
            if move * (min(100 * move / one.move, 1) if one.move < np.inf else 1) <= tolerance:
                one.solution = proposal
                continue
            is_stale |= one is first and move > _SLOW * one.move
            one.move = move
            moving.append(one)
            proposals.append(proposal)
        self.converged &= model.converged
        if not moving:
            return False

        for one, trial in zip(moving, self._tried(proposals), strict=True):
            if self._descends(one, trial):
                one.accept(trial, columns)
            elif one is first:
                is_stale = True
                if (shorter := halved(partial(self._shortened, one, trial))) is not None:
                    one.accept(shorter, columns)
            else:
                # This lam is too far ahead for the Hessian in use. It starts again from a nearer solution.
                del window[window.index(one) :]
                break
        return is_stale

    def _descends(self, one: Iterate, trial: _Trial) -> bool:
        noise = self.likelihood.noise * (_SINGLE_NOISE if self._is_single else 1)
        ceiling = one.objective(self.norm, one.loss, one.coefficients) + noise
        return one.objective(self.norm, trial.loss, trial.coefficients) <= ceiling

    def _shortened(self, one: Iterate, failed: _Trial, share: float) -> _Trial | None:
        """This share of half the step that failed, if it lowers the objective."""
        (trial,) = self._tried([one.coefficients + share / 2 * (failed.coefficients - one.coefficients)])
        return trial if self._descends(one, trial) else None
