"""Local polynomial regression at given targets (Cleveland, Grosse and Shyu 1992, *Local regression models*).

The fit at a target is Σ a(x_i) w_i y_i, where a(x) = K(x) v·p(x). K is the tricube weight, p has the monomials
about the neighbourhood's own centre, and v solves (Σ K w p p') v = p(target).

Points are columns. Monomial t is monomial `recipe[t, 0]` times coordinate `recipe[t, 1]`.
"""

import numpy as np

from gamlite.arrays import Array, dot, kernel, summing_kernel

# Points taken at a time, so that their monomials stay in the first-level cache.
_TILE = 256
# A point this close to the edge of a neighbourhood is on it, so that rounding decides nothing.
EDGE = 1e-9


@kernel
def _near(distance: float, radius: float) -> float:
    """K. A radius of zero or less asks for equal weights within its size."""
    if radius <= 0:
        return 1.0 if distance <= -radius * (1 + EDGE) else 0.0
    share = distance * (1 / radius)
    left = 1 - share * share * share
    return left * left * left if left > 3 * EDGE else 0.0


@kernel
def _tricube(points: Array, first: int, target: Array, radius: float, out: Array) -> None:
    """K at the points from `first` on."""
    for i in range(len(out)):
        out[i] = 0.0
    for axis in range(len(points)):
        x, origin = points[axis, first:], target[axis]
        for i in range(len(out)):
            out[i] += (x[i] - origin) ** 2
    for i in range(len(out)):
        out[i] = _near(np.sqrt(out[i]), radius)


@kernel
def _monomials(points: Array, first: int, count: int, centre: Array, recipe: Array, out: Array) -> None:
    """Row 0 of `out` holds ones already."""
    for t in range(1, len(recipe)):
        parent, row = out[recipe[t, 0]], out[t]
        x, origin = points[recipe[t, 1], first:], centre[recipe[t, 1]]
        for i in range(count):
            row[i] = parent[i] * (x[i] - origin)


@kernel
def _times_polynomial(
    points: Array, first: int, centre: Array, polynomial: Array, recipe: Array, work: Array, out: Array
) -> None:
    """Turn K into a, for the points from `first` on."""
    for start in range(0, len(out), _TILE):
        tile, values = out[start : start + _TILE], work[-1]
        _monomials(points, first + start, len(tile), centre, recipe, work)
        for i in range(len(tile)):
            values[i] = polynomial[0]
        for t in range(1, len(recipe)):
            row, factor = work[t], polynomial[t]
            for i in range(len(tile)):
                values[i] += factor * row[i]
        for i in range(len(tile)):
            tile[i] *= values[i]


@kernel
def _solve(moments: Array, vector: Array) -> None:
    """In place, by elimination on the lower triangle. A monomial that the points cannot determine is left out."""
    size = len(vector)
    for j in range(size):
        # The diagonal as it was before any elimination.
        first = moments[j, j]
        for k in range(j):
            first += moments[j, k] ** 2 / moments[k, k]
        if not moments[j, j] > 1e-11 * first:
            moments[j, j] = np.inf
        for i in range(j + 1, size):
            share = moments[i, j] / moments[j, j]
            vector[i] -= share * vector[j]
            for k in range(j + 1, i + 1):
                moments[i, k] -= share * moments[k, j]
    for j in range(size - 1, -1, -1):
        for i in range(j + 1, size):
            vector[j] -= moments[i, j] * vector[i]
        vector[j] /= moments[j, j]


@kernel
def fit_locally(
    points: Array,
    sums: Array,
    recipe: Array,
    targets: Array,
    ranges: Array,
    radii: Array,
    centres: Array,
    polynomials: Array,
    out: Array,
) -> None:
    """For each target (a row), fill its centre, its v, and `out`: the fit, a(target), Σ a²w and Σ a²w².

    `sums` has Σ w, Σ w y and Σ w² over the rows at each point. Only points within a target's range can be near it.
    A radius with no point inside is negated, and the points on it then count equally.
    """
    size = len(recipe)
    near, weighted = np.empty(points.shape[1]), np.empty(points.shape[1])
    work, moments = np.ones((size + 1, _TILE)), np.empty((size, size))
    for j in range(len(targets)):
        first, last = ranges[0, j], ranges[1, j]
        kernel_, local, weights = near[: last - first], weighted[: last - first], sums[0, first:last]
        _tricube(points, first, targets[j], radii[j], kernel_)
        if not dot(kernel_, weights) > 0:
            radii[j] = -radii[j]
            _tricube(points, first, targets[j], radii[j], kernel_)
        for i in range(len(local)):
            local[i] = kernel_[i] * weights[i]
        for axis in range(len(points)):
            centres[j, axis] = dot(local, points[axis, first:last]) / dot(kernel_, weights)

        for t in range(size):
            for u in range(size):
                moments[t, u] = 0.0
        for start in range(0, len(local), _TILE):
            tile = local[start : start + _TILE]
            _monomials(points, first + start, len(tile), centres[j], recipe, work)
            scaled = work[-1, : len(tile)]
            for t in range(size):
                for i in range(len(tile)):
                    scaled[i] = tile[i] * work[t, i]
                for u in range(t + 1):
                    moments[t, u] += dot(scaled, work[u])

        polynomial, at_target = polynomials[j], work[-1, :size]
        polynomial[0] = at_target[0] = 1.0
        for t in range(1, size):
            axis = recipe[t, 1]
            polynomial[t] = at_target[t] = at_target[recipe[t, 0]] * (targets[j, axis] - centres[j, axis])
        _solve(moments, polynomial)
        out[j, 1] = dot(polynomial, at_target)

        _times_polynomial(points, first, centres[j], polynomial, recipe, work, kernel_)
        for i in range(len(local)):
            local[i] = kernel_[i] ** 2
        out[j, 0] = dot(kernel_, sums[1, first:last])
        out[j, 2], out[j, 3] = dot(local, weights), dot(local, sums[2, first:last])


@summing_kernel
def fit_on_line(
    points: Array,
    sums: Array,
    recipe: Array,
    targets: Array,
    ranges: Array,
    radii: Array,
    centres: Array,
    polynomials: Array,
    out: Array,
) -> None:
    """As `fit_locally`, for one predictor. Its few sums stay in registers, which saves most passes over the points."""
    size, near = len(recipe), np.empty(points.shape[1])
    moments, v = np.empty((3, 3)), np.empty(3)
    for j in range(len(targets)):
        first, last, target = ranges[0, j], ranges[1, j], targets[j, 0]
        x, weights = points[0, first:last], sums[0, first:last]
        total = centre = 0.0
        for radius in (radii[j], -radii[j]):
            for i in range(len(x)):
                near[i] = _near(abs(x[i] - target), radius)
                total += near[i] * weights[i]
                centre += near[i] * weights[i] * x[i]
            radii[j] = radius
            if total > 0:
                break
        centre = centres[j, 0] = centre / total

        m1 = m2 = m3 = m4 = 0.0
        for i in range(len(x)):
            u, weight = x[i] - centre, near[i] * weights[i]
            m1, m2, m3, m4 = m1 + weight * u, m2 + weight * u**2, m3 + weight * u**3, m4 + weight * u**4
        moments[0, 0], moments[1, 0], moments[1, 1] = total, m1, m2
        moments[2, 0], moments[2, 1], moments[2, 2] = m2, m3, m4
        u = target - centre
        v[0], v[1], v[2] = 1.0, u * (size > 1), u**2 * (size > 2)
        _solve(moments, v[:size])
        for t in range(size):
            polynomials[j, t] = v[t]
        v0, v1, v2 = v[0], v[1], v[2]
        out[j, 1] = v0 + u * (v1 + u * v2)

        fit = variance = squares = 0.0
        weighted_y, squared_weights = sums[1, first:last], sums[2, first:last]
        for i in range(len(x)):
            u = x[i] - centre
            a = near[i] * (v0 + u * (v1 + u * v2))
            fit += a * weighted_y[i]
            variance += a**2 * weights[i]
            squares += a**2 * squared_weights[i]
        out[j, 0], out[j, 2], out[j, 3] = fit, variance, squares


@kernel
def influences(
    points: Array, recipe: Array, targets: Array, radii: Array, centres: Array, polynomials: Array, out: Array
) -> None:
    """a(x): a row for each target, and a column for each of the last points."""
    work = np.ones((len(recipe) + 1, _TILE))
    first = points.shape[1] - out.shape[1]
    for j in range(len(targets)):
        _tricube(points, first, targets[j], radii[j], out[j])
        _times_polynomial(points, first, centres[j], polynomials[j], recipe, work, out[j])


@kernel
def merge_ties(rows: Array, order: Array, codes: Array, counts: Array) -> int:
    """Move the distinct ones of the sorted `rows` to the front, and count them. `order` has their first places."""
    point = 0
    for i in range(len(order)):
        is_new = False
        for axis in range(len(rows)):
            is_new |= rows[axis, i] != rows[axis, point]
        point += is_new
        for axis in range(len(rows)):
            rows[axis, point] = rows[axis, i]
        codes[order[i]] = point
        counts[point] += 1
    return point + 1


@kernel
def interpolation_weights(nodes: Array, x: Array, starts: Array, out: Array) -> None:
    """Lagrange's weights on four nodes about each x. `starts` comes in counting the nodes up to x.

    Outside the nodes, and in a cell so much wider than the next that a cubic would overshoot, two nodes make a line.
    """
    for i in range(len(x)):
        cell = min(max(starts[i] - 1, 0), len(nodes) - 2)
        start = starts[i] = min(max(cell - 1, 0), len(nodes) - 4)
        a, b, c, d = nodes[start], nodes[start + 1], nodes[start + 2], nodes[start + 3]
        width, t = nodes[cell + 1] - nodes[cell], x[i]
        if a <= t <= d and 16 * min(b - a, c - b, d - c) > width:
            out[i, 0] = (t - b) * (t - c) * (t - d) / ((a - b) * (a - c) * (a - d))
            out[i, 1] = (t - a) * (t - c) * (t - d) / ((b - a) * (b - c) * (b - d))
            out[i, 2] = (t - a) * (t - b) * (t - d) / ((c - a) * (c - b) * (c - d))
            out[i, 3] = (t - a) * (t - b) * (t - c) / ((d - a) * (d - b) * (d - c))
        else:
            share = (t - nodes[cell]) / width
            out[i, 0] = out[i, 1] = out[i, 2] = out[i, 3] = 0.0
            out[i, cell - start], out[i, cell - start + 1] = 1 - share, share
