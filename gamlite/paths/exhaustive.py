"""The best subset of each size, by branch and bound (after Furnival and Wilson 1974), on QR factorisations.

A node has some units fixed, and holds the free ones and the response with the fixed ones projected out. It orders
the free units from the least useful to the most. Child j fixes the j-th too, and leaves free only those before
it. No subset in that child beats all its units together, and the node's triangle has that RSS for every j.
"""

from typing import NamedTuple

import numpy as np

from gamlite.arrays import Array, dot, kernel
from gamlite.paths.kernels import ALIASED, ZERO, eliminate, gain
from gamlite.paths.watch import Tick

# About a tenth of a second's arithmetic, between looks at Ctrl-C.
_WORK_AT_A_TIME = 3e7


class _Stack(NamedTuple):
    """An entry for each depth, which is the number of fixed units.

    `matrices` has the response, then the free columns. For each free unit in turn, `edges` has its first column,
    and `bounds` and `ranks` the RSS and rank with it and those before it. `nexts` counts the children to come,
    or is -1 at a new node; `mosts` is the largest size still worth seeking.
    """

    matrices: Array
    units: Array
    edges: Array
    bounds: Array
    ranks: Array
    counts: Array
    firsts: Array
    rows: Array
    nexts: Array
    mosts: Array
    fixed: Array


def search_all(x: Array, y: Array, edges: Array, margins: Array, best: Array, members: Array, tick: Tick) -> None:
    """Improve `best`, the RSS by size, and `members`, which marks the units of each size's subset.

    Each row of `margins` has a unit, and another that must accompany it.
    """
    depth, count = len(best) - 1, len(edges) - 1
    if not depth:
        return
    by_unit = [np.zeros((depth, count + 1), kind) for kind in (np.intp, np.intp, float, np.intp)]
    stack = _Stack(np.empty((depth, len(x) + 1, len(y))), *by_unit, *np.zeros((6, depth + 1), np.intp))
    stack.matrices[0, 0], stack.matrices[0, 1:], stack.units[0], stack.edges[0] = y, x, np.arange(count + 1), edges + 1
    stack.counts[0], stack.rows[0], stack.nexts[0], stack.mosts[0] = count, len(y), -1, depth
    level = 0
    while (level := _search(stack, level, margins, best, members, 1e-24 * float(y @ y))) >= 0:
        # The first children are much the largest.
        tick(1 - float(np.mean(0.5 ** (stack.counts[:2] - stack.nexts[:2].clip(0)).clip(0))))


@kernel
def _search(stack: _Stack, depth: int, margins: Array, best: Array, members: Array, noise: float) -> int:
    """Go on from this depth for a while. Gives the depth to resume at, or -1 at the end."""
    work, marks = 0.0, np.zeros(members.shape[1], np.bool_)
    while depth >= 0 and work < _WORK_AT_A_TIME:
        if stack.nexts[depth] < 0:
            _try_each(stack, depth, margins, best, members, noise, marks)
            is_last = stack.mosts[depth] <= depth + 1
            stack.nexts[depth] = 0 if is_last else stack.counts[depth]
            if not is_last:
                _order(stack, depth)
            work += 100 + stack.rows[depth] * stack.counts[depth] ** (1 if is_last else 2)
        child = stack.nexts[depth] - 1
        most = min(stack.mosts[depth], depth + 1 + child)
        while most > depth + 1 and not _beats(stack.bounds[depth, child], best[most], noise):
            most -= 1
        if most <= depth + 1:
            # Later children have higher bounds, and fewer sizes.
            depth -= 1
            continue
        stack.nexts[depth], stack.fixed[depth] = child, stack.units[depth, child]
        if _has_margins(stack.fixed[: depth + 1], stack.units[depth, :child], margins, marks):
            _descend(stack, depth, child)
            depth += 1
            stack.mosts[depth] = most
    return depth


@kernel
def _beats(rss: float, record: float, noise: float) -> bool:
    return rss < record * (1 - 1e-12) - noise


@kernel
def _has_margins(chosen: Array, spare: Array, margins: Array, marks: Array) -> bool:
    """Whether all that the chosen units need is chosen or spare."""
    if not len(margins):
        return True
    marks[:] = False
    for unit in chosen:
        marks[unit] = True
    for k in range(len(margins)):
        if marks[margins[k, 0]] and not marks[margins[k, 1]]:
            is_spare = False
            for unit in spare:
                is_spare |= unit == margins[k, 1]
            if not is_spare:
                return False
    return True


@kernel
def _try_each(
    stack: _Stack, depth: int, margins: Array, best: Array, members: Array, noise: float, marks: Array
) -> None:
    """Record the subsets that add one free unit."""
    matrix, edges, first, rows = stack.matrices[depth], stack.edges[depth], stack.firsts[depth], stack.rows[depth]
    response, chosen = matrix[0], stack.fixed[: depth + 1]
    whole = dot(response[first:rows], response[first:rows])
    for j in range(stack.counts[depth]):
        rss = whole - max(gain(matrix, edges[j], edges[j + 1], response, first, rows, ALIASED), 0.0)
        if rss < 1e-3 * whole:
            rss = _left_by(matrix, edges[j], edges[j + 1], first, rows)
        chosen[depth] = stack.units[depth, j]
        if _beats(rss, best[depth + 1], noise) and _has_margins(chosen, chosen[:0], margins, marks):
            best[depth + 1], members[depth + 1] = rss, False
            for unit in chosen:
                members[depth + 1, unit] = True


@kernel
def _left_by(matrix: Array, start: int, stop: int, first: int, rows: int) -> float:
    """The RSS with a run of columns, from the residuals, for where a difference would cancel."""
    block = np.empty((stop - start + 1, rows))
    for j in range(len(block)):
        for i in range(rows):
            block[j, i] = matrix[start + j - 1 if j else 0, i]
    for j in range(1, len(block)):
        first = eliminate(block, j, first, rows, ZERO, len(block), ALIASED)
    return dot(block[0, first:], block[0, first:])


@kernel
def _order(stack: _Stack, depth: int) -> None:
    """Triangulate the free units, taking at each turn the one that explains least."""
    matrix, units, edges = stack.matrices[depth], stack.units[depth], stack.edges[depth]
    count, rank, rows = stack.counts[depth], stack.firsts[depth], stack.rows[depth]
    for turn in range(count):
        least, weakest = np.inf, turn
        for j in range(turn, count):
            explained = gain(matrix, edges[j], edges[j + 1], matrix[0], rank, rows, ALIASED)
            if explained < least:
                least, weakest = explained, j
        _bring_forward(matrix, units, edges, turn, weakest, rows)
        for column in range(edges[turn], edges[turn + 1]):
            rank = eliminate(matrix, column, rank, rows, ZERO, edges[count], ALIASED)
        stack.bounds[depth, turn], stack.ranks[depth, turn] = dot(matrix[0, rank:rows], matrix[0, rank:rows]), rank


@kernel
def _bring_forward(matrix: Array, units: Array, edges: Array, place: int, unit: int, rows: int) -> None:
    """Swap two units of one width; else, rotate the run of columns by three reversals."""
    start, middle, stop = edges[place], edges[unit], edges[unit + 1]
    if edges[place + 1] - start == stop - middle:
        units[place], units[unit] = units[unit], units[place]
        for k in range(stop - middle):
            _swap(matrix[start + k], matrix[middle + k], rows)
        return
    for low, high in ((start, middle), (middle, stop), (start, stop)):
        for k in range((high - low) // 2):
            _swap(matrix[low + k], matrix[high - 1 - k], rows)
    for j in range(unit, place, -1):
        units[j], units[j - 1] = units[j - 1], units[j]
        edges[j] = edges[j - 1] + stop - middle


@kernel
def _swap(left: Array, right: Array, rows: int) -> None:
    for i in range(rows):
        left[i], right[i] = right[i], left[i]


@kernel
def _descend(stack: _Stack, depth: int, child: int) -> None:
    """Make the child's node: a leading block of the triangle, with one more row for the rest of the response."""
    source, target, edges = stack.matrices[depth], stack.matrices[depth + 1], stack.edges[depth]
    first, columns = stack.firsts[depth], edges[child + 1]
    kept = stack.ranks[depth, child] - first
    rows = min(kept + 1, source.shape[1])
    for j in range(columns):
        target[j, rows - 1] = 0.0
        for i in range(kept):
            target[j, i] = source[j, first + i]
    if rows > kept:
        target[0, kept] = np.sqrt(stack.bounds[depth, child])
    rank = ZERO
    for column in range(edges[child], columns):
        rank = eliminate(target, column, rank, rows, ZERO, columns, ALIASED)
    for j in range(child + 1):
        stack.units[depth + 1, j], stack.edges[depth + 1, j] = stack.units[depth, j], edges[j]
    stack.counts[depth + 1], stack.firsts[depth + 1], stack.rows[depth + 1] = child, rank, rows
    stack.nexts[depth + 1] = -1
