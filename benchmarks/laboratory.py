"""Time the group lasso, tied peaks, a smooth summed over spectra and a MEAM potential, each beside its peer.

    python benchmarks/laboratory.py [name ...]

Each call is made once to warm up, and then the best of its repeats counts. A peer that is missing is left out. R is
found through $RSCRIPT or the PATH. adelie needs an older NumPy, so $ADELIE_PYTHON may name another Python that has it.
The exit status is 1 if a target is missed, or an answer differs from the peer's.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

import gamlite as gl

SECONDS_EACH = 1.5
RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
ADELIE_PYTHON = os.environ.get("ADELIE_PYTHON") or sys.executable


class Row(NamedTuple):
    """`theirs` is None without the peer. `gap` is the difference between the answers, which must be under `allowed`."""

    what: str
    ours: float
    peer: str
    theirs: float | None
    target: float
    compared: str
    gap: float
    allowed: float


def timed(function):
    answer, times = function(), []
    while sum(times) < SECONDS_EACH:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), answer


def in_other_process(program, script, arrays):
    """The script finds each array's doubles, by columns, in a file of its name. It prints its time and its answer."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            Path(folder, name).write_bytes(np.asarray(values, float).tobytes("F"))
        Path(folder, "script").write_text(script)
        printed = subprocess.run([program, "script"], cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    numbers = np.array(printed.split(), float)
    return (numbers[0], numbers[1:]) if len(numbers) else (None, np.nan)


# Both sides get the same 100 lams, and adelie gets orthonormal groups for nothing, so that the problem is the same.
ADELIE = """
import importlib.util, time
if not importlib.util.find_spec("adelie"):
    raise SystemExit
import adelie, numpy as np
y, lams = np.fromfile("y"), np.fromfile("lams")
x = np.fromfile("x").reshape(len(y), -1, order="F")
options = dict(groups=np.arange(0, x.shape[1], {width}), tol={tolerance}, early_exit=False, progress_bar=False)
def run():
    adelie.cv_grpnet(x, adelie.glm.gaussian(y), n_folds=10, min_ratio=lams[-1] / lams[0], seed=0, **options)
    return adelie.grpnet(x, adelie.glm.gaussian(y), lmda_path=lams, **options)
fit, times = run(), []
while sum(times) < {seconds}:
    start = time.perf_counter()
    run()
    times.append(time.perf_counter() - start)
print(min(times), *np.square(y - fit.betas @ x.T - fit.intercepts[:, None]).sum(axis=1))
"""


def group_lasso(n, count, tolerance=1e-7, width=5):
    """adelie's default tolerance is 1e-7, on squares. gamlite always works to 1e-14."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, n, width)) + 0.5 * rng.normal(size=(count, n, 1)) + 0.4 * rng.normal(size=(n, 1))
    y = np.einsum("jik,jk->i", x[:8], rng.normal(0, 0.4, (8, width))) + rng.normal(0, 2, n)
    data = {f"x{j}": own for j, own in enumerate(x)} | {"y": y}
    lams = gl.lasso("y ~ .", data, unit="term", cv=None).table.index[0] * np.geomspace(1, 0.01, 100)
    ours, table = timed(lambda: gl.lasso("y ~ .", data, unit="term", lam=lams, cv=10).table)

    arrays = {"x": np.hstack(np.linalg.qr(x - x.mean(axis=1, keepdims=True))[0]) * np.sqrt(n), "y": y, "lams": lams}
    script = ADELIE.format(width=width, tolerance=tolerance, seconds=SECONDS_EACH)
    theirs, deviances = in_other_process(ADELIE_PYTHON, script, arrays)
    gap = np.abs(table["deviance"].to_numpy() - deviances).max() / table["deviance"].max()
    what = f"Group lasso with 10 folds, {n:,} rows and {count:,} terms of {width} columns"
    return Row(what, ours, f"adelie (tol={tolerance:g})", theirs, 2, "deviances, as a share of the null", gap, 1e-3)


def tied_peaks(doublets=6, n=4000):
    """Kα doublets: the second line of each has the first's shape and half its area, at a known distance."""
    rng = np.random.default_rng(2)
    x, first = np.linspace(20, 50, n), np.linspace(23, 47, doublets) + rng.uniform(-1, 1, doublets)
    widths, areas = rng.uniform(0.15, 0.25, doublets), rng.uniform(50, 200, doublets)
    lines = sum(
        share * gl.profile(x[:, None], first + gap, widths, "pseudo_voigt") for share, gap in [(1, 0), (0.5, 0.12)]
    )
    data = pd.DataFrame({"x": x, "y": lines @ areas + 30 + 0.2 * x + rng.normal(0, 3, n)})
    starts = np.add.outer(first + rng.uniform(-0.04, 0.04, doublets), [0, 0.12]).ravel()
    rules = {"center": "{} + 0.12", "area": "{} / 2", "fwhm": "{}", "eta": "{}"}
    pairs = range(0, 2 * doublets, 2)

    def by_gamlite():
        ties = {f"{name}[{i + 1}]": rule.format(f"{name}[{i}]") for i in pairs for name, rule in rules.items()}
        formula = "y ~ peaks(x, starts, 'pseudo_voigt', fwhm=0.2) + x"
        return gl.fit_peaks(formula, data, ties=ties, env={"starts": starts}).peaks

    def by_lmfit():
        from lmfit.models import LinearModel, PseudoVoigtModel

        model = LinearModel()
        parameters = model.make_params(slope=0.2, intercept=30)
        for i, center in enumerate(starts):
            model += (peak := PseudoVoigtModel(prefix=f"p{i}_"))
            parameters.update(peak.make_params(center=center, sigma=0.1, amplitude=100))
        for i in pairs:
            for name, rule in zip(["center", "amplitude", "sigma", "fraction"], rules.values(), strict=True):
                parameters[f"p{i + 1}_{name}"].expr = rule.format(f"p{i}_{name}")
        fit = model.fit(data["y"].to_numpy(), parameters, x=x)
        return [fit.params[f"p{i}_amplitude"].value for i in range(len(starts))]

    ours, peaks = timed(by_gamlite)
    theirs, their_areas = timed(by_lmfit) if importlib.util.find_spec("lmfit") else (None, np.nan)
    gap = ((peaks["area"] - their_areas) / peaks["area_se"]).abs().max()
    what = f"{doublets} tied pseudo-Voigt doublets, {n:,} points"
    return Row(what, ours, "lmfit", theirs, 10, "areas, in standard errors", gap, 0.01)


MGCV = """
if (!suppressMessages(require(mgcv))) quit()
y <- readBin("y", "double", {n})
spectrum <- matrix(readBin("spectrum", "double", {n} * {places}), {n})
place <- matrix(readBin("place", "double", {n} * {places}), {n})
model <- y ~ s(place, by = spectrum, bs = "cr", k = 40)
runs <- list(function() gam(model, method = "REML"), function() bam(model), function() bam(model, discrete = TRUE))
fit <- runs[[1]]()
times <- sapply(runs, function(run) min(replicate(2, system.time(run())[["elapsed"]])))
cat(min(times), format(fitted(fit), digits = 12))
"""


def summed_smooth(n=2000, places=500):
    """The peer is the fastest of gam, bam and bam with discrete = TRUE."""
    rng = np.random.default_rng(3)
    place = np.linspace(900, 1700, places)
    bands = np.exp(-(((place - rng.uniform(900, 1700, (60, 1))) / 15) ** 2))
    spectra = rng.gamma(2, size=(n, 60)) @ bands + rng.normal(0, 0.05, (n, places))
    y = spectra @ (np.sin(place / 50) * np.exp(-(((place - 1300) / 250) ** 2))) / 20 + rng.normal(0, 1, n)
    data = {"y": y, "spectrum": spectra, "place": np.tile(place, (n, 1))}

    def by_gamlite():
        fit = gl.gam("y ~ s(place, by=spectrum, bs='cr', k=40)", data)
        return fit.bse, fit.fittedvalues

    ours, (_, fitted) = timed(by_gamlite)
    theirs, their_fitted = (
        in_other_process(RSCRIPT, MGCV.format(n=n, places=places), data) if RSCRIPT else (None, np.nan)
    )
    what = f"A smooth summed over {n:,} spectra of {places} places"
    return Row(
        what,
        ours,
        "R mgcv",
        theirs,
        3,
        "fitted values, in units of the noise",
        (fitted - their_fitted).abs().max(),
        0.01,
    )


def meam(n=600, noise=0.002):
    """Clusters of three to seven atoms. There is no peer, so the time is set against two seconds."""
    rng = np.random.default_rng(4)
    knots = {"rk": np.linspace(2, 5.6, 5), "ck": np.linspace(-0.3, 1, 4), "nk": np.linspace(0, 5, 4)}
    truth = {
        "phi": ("rk", [0.4, -0.4, -0.15, -0.03, 0]),
        "rho": ("rk", [1, 0.45, 0.15, 0.04, 0]),
        "f": ("rk", [1, 0.6, 0.25, 0.08, 0]),
        "g": ("ck", [0.35, -0.05, 0.05, 0.4]),
        "U": ("nk", [0, -1.7, -2.3, -2.4]),
    }
    phi, rho, f, g, embed = (CubicSpline(knots[along], values, bc_type="natural") for along, values in truth.values())

    def structure():
        corners = rng.permutation(np.indices((2, 2, 2)).reshape(3, 8).T)[: rng.integers(3, 8)]
        atoms = corners * rng.uniform(2.4, 2.9) + rng.uniform(-0.2, 0.2, corners.shape)
        bonds = np.array([np.delete(atoms, i, axis=0) - atom for i, atom in enumerate(atoms)])
        r, (j, k) = np.linalg.norm(bonds, axis=2), np.triu_indices(len(atoms) - 1, 1)
        cosine = (bonds[:, j] * bonds[:, k]).sum(axis=2) / (r[:, j] * r[:, k])
        density = rho(r).sum(axis=1) + (f(r[:, j]) * f(r[:, k]) * g(cosine)).sum(axis=1)
        energy = phi(r).sum() / 2 + embed(density).sum() + rng.normal(0, noise)
        return {
            "energy": energy,
            "r": r.tolist(),
            "r1": r[:, j].tolist(),
            "r2": r[:, k].tolist(),
            "cosine": cosine.tolist(),
        }

    fitted, new = (pd.DataFrame([structure() for _ in range(count)]) for count in (n, 200))
    start = {name: values + np.append(0, rng.normal(0, 0.05, len(values) - 1)) for name, (_, values) in truth.items()}
    density = "total(spline(r, rk, rho)) + total(spline(r1, rk, f) * spline(r2, rk, f) * spline(cosine, ck, g))"
    formula = f"energy ~ total(total(spline(r, rk, phi)) / 2 + spline({density}, nk, U))"
    ours, fit = timed(lambda: gl.nls(formula, fitted, start=start, fixed=["rho[0]", "f[0]"], env=knots))
    error = np.sqrt(np.mean((fit.predict(new) - new["energy"]) ** 2)) / noise
    return Row(
        f"A spline MEAM potential, {n} structures",
        ours,
        "the limit",
        2,
        1,
        "new energies, in units of the noise",
        error,
        1.5,
    )


CASES = {
    "groups-tall": lambda: group_lasso(5000, 60),
    "groups-wide": lambda: group_lasso(300, 200),
    "groups-wide-exact": lambda: group_lasso(300, 200, tolerance=1e-14),
    "peaks": tied_peaks,
    "spectra": summed_smooth,
    "meam": meam,
}


def main(names):
    gl.options(progress=False)
    if unknown := set(names) - set(CASES):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(CASES)}.")
    print("| Task | gamlite | Peer | Peer ÷ gamlite | Target | Difference |\n|---|--:|---|--:|--:|---|")
    has_missed = False
    for row in (CASES[name]() for name in names or CASES):
        cells = [f"{row.peer} is not installed", "", row.target, ""]
        if row.theirs is not None:
            ratio = row.theirs / row.ours
            cells = [f"{row.peer} {row.theirs:.3g} s", f"{ratio:.1f}", row.target, f"{row.gap:.2g} ({row.compared})"]
            has_missed |= not (ratio >= row.target and row.gap < row.allowed)
        print(f"| {row.what} | {row.ours:.3g} s |", *(f"{cell} |" for cell in cells), flush=True)
    sys.exit(int(has_missed))


if __name__ == "__main__":
    main(sys.argv[1:])
