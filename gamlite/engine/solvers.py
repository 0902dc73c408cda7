"""The choice between the direct solver and backfitting."""

from gamlite.engine.backfit import backfit
from gamlite.engine.problem import Problem
from gamlite.engine.solution import Solution
from gamlite.engine.solve import solve
from gamlite.terms.local import is_local


def solve_any(problem: Problem, criterion: str = "REML") -> Solution:
    return (backfit if any(map(is_local, problem.spec.terms)) else solve)(problem, criterion)
