"""Time gamlite beside whichever peers are installed, on the same rows in one run, and print a Markdown table.

    python benchmarks/peers.py [name ...]

Each call is made once to warm up, and then the best of its repeats counts. gamlite's time runs from the data frame
to coefficients, standard errors and fitted values. R is found through $RSCRIPT or the PATH.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import gamlite as gl

SECONDS_EACH = 2.0
RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")


@dataclass
class Case:
    """`r` maps an R package to its call on the frame `d`, and `python` a module to its function of the frame."""

    what: str
    rows: Callable
    ours: Callable
    r: dict = field(default_factory=dict)
    python: dict = field(default_factory=dict)
    r_setup: str = ""


def curves(n, family="gaussian", count=4, levels=10):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({f"x{j}": rng.beta(1 + j % 3 / 2, 1.2, n) for j in range(count)})
    eta = sum(np.sin((3 + 2 * (j % 4)) * frame[f"x{j}"] + j) for j in range(count)) / np.sqrt(count)
    codes = rng.integers(levels, size=n)
    eta += rng.normal(0, 0.4, levels)[codes]
    frame["g"] = pd.Categorical.from_codes(codes, [f"level{i:03}" for i in range(levels)])
    if family == "gaussian":
        return frame.assign(y=rng.normal(eta))
    return frame.assign(y=rng.poisson(np.exp(eta)) if family == "poisson" else 1 * (rng.logistic(size=n) < eta))


def columns(n, p, family="gaussian"):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(n, p))
    x[:, 1:] += 0.5 * x[:, :-1]
    eta = x[:, rng.choice(p, 12, replace=False)] @ rng.normal(0, 0.4, 12)
    y = rng.normal(eta, 1.5) if family == "gaussian" else 1 * (rng.logistic(size=n) < eta)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def inferred(function, formula, **arguments):
    def run(rows):
        fit = function(formula, rows, **arguments)
        return fit.bse, fit.fittedvalues

    return run


def traced(function, **arguments):
    return lambda rows: function("y ~ .", rows, **arguments).table


def by_gamrs(sizes, factor, response, family, rows):
    import gamrs

    wide = pd.get_dummies(rows[[*sizes, factor]], drop_first=True).astype(float)
    terms = [gamrs.CrTerm(name, k=sizes[name]) if name in sizes else gamrs.ParametricTerm(name) for name in wide]
    return gamrs.Gam(terms=terms, family=family, method="fREML").fit(wide, rows[response].to_numpy())


def by_glum(formula, rows):
    import glum

    return glum.GeneralizedLinearRegressor(family="binomial", alpha=0, drop_first=True, formula=formula).fit(rows)


def by_statsmodels(formula, rows):
    import statsmodels.formula.api as smf

    return smf.ols(formula, rows).fit()


def by_lasso_cv(rows):
    from sklearn.linear_model import LassoCV

    return LassoCV(cv=10, eps=1e-4).fit(rows.drop(columns="y"), rows.y)


def additive(what, rows, sizes, family="gaussian", factor="g", response="y"):
    formula = f"{response} ~ {factor} + " + " + ".join(f"s({name}, bs='cr', k={k})" for name, k in sizes.items())
    in_r = f"bam({formula}, {family}, d, discrete = TRUE)"
    gamrs = partial(by_gamrs, sizes, factor, response, family)
    return Case(what, rows, inferred(gl.gam, formula, family=family), {"mgcv": in_r}, {"gamrs": gamrs})


def prediction(formula):
    fit = cache(lambda: gl.gam(formula, curves(10**6)[:20_000]))

    def run(rows):
        return fit().predict_interval(rows)

    setup = f"m <- bam({formula}, data = d[1:20000, ], discrete = TRUE)"
    in_r = {"mgcv": "predict(m, d, se.fit = TRUE)"}
    return Case("Intervals for 10⁶ new rows", partial(curves, 10**6), run, in_r, r_setup=setup)


def all_cases():
    wage, million = partial(gl.load_dataset, "Wage"), partial(curves, 10**6)
    four, twelve = ({f"x{j}": k for j in range(count)} for count, k in ((4, 20), (12, 10)))
    wage_lm = "wage ~ bs(age, df=5) + year + education + jobclass"
    splines = "y ~ bs(x0, df=7) + bs(x1, df=7) + bs(x2, df=9) + bs(x3, df=9) + g"
    surface = "y ~ te(x0, x1, k=c(7, 7)) + s(x2, bs='cr', k=15) + s(g, bs='re')"
    local = "y ~ lo(x0, span=0.4) + s(x1, df=5) + s(x2, df=7) + lo(x3, span=0.2) + g"
    matrix = "x <- as.matrix(d[names(d) != 'y'])"
    return {
        "wage-lm": Case(
            "Wage, linear model",
            wage,
            inferred(gl.lm, wage_lm),
            {"splines": f"lm({wage_lm}, d)"},
            {"statsmodels": partial(by_statsmodels, wage_lm)},
        ),
        "wage-gam": additive("Wage, two smooths", wage, {"age": 10, "year": 5}, factor="education", response="wage"),
        "logistic-small": additive(
            "Logistic GAM, 3,000 rows", partial(curves, 3000, "binomial"), dict.fromkeys(four, 10), "binomial"
        ),
        "gaussian": additive("Gaussian GAM, 10⁶ rows", million, four),
        "logistic": additive("Logistic GAM, 10⁶ rows", partial(million, "binomial"), four, "binomial"),
        "poisson": additive(
            "Poisson GAM, 12 smooths, 10⁵ rows", partial(curves, 10**5, "poisson", 12), twelve, "poisson"
        ),
        "tensor": Case(
            "Tensor and 400 random effects, 10⁵ rows",
            partial(curves, 10**5, levels=400),
            inferred(gl.gam, surface),
            {"mgcv": f"bam({surface}, data = d, discrete = TRUE)"},
        ),
        "glm": Case(
            "Logistic GLM on splines, 10⁶ rows",
            partial(million, "binomial"),
            inferred(gl.glm, splines, family="binomial"),
            python={"glum": partial(by_glum, splines)},
        ),
        "predict": prediction("y ~ " + " + ".join(f"s({name}, bs='cr', k=20)" for name in four) + " + g"),
        "backfit-small": Case(
            "Backfitting, 5,000 rows",
            partial(curves, 5000),
            inferred(gl.gam, local),
            {"gam": f"gam({local}, data = d)"},
        ),
        "backfit": Case(
            "Backfitting, 50,000 rows",
            partial(curves, 50_000),
            inferred(gl.gam, local),
            {"gam": f"gam({local}, data = d)"},
        ),
        "loess": Case(
            "Loess, 10⁵ rows",
            partial(curves, 10**5),
            inferred(gl.loess, "y ~ x1", span=0.3),
            {"stats": "loess(y ~ x1, d, span = 0.3, trace.hat = 'approximate')"},
        ),
        "spline": Case(
            "Smoothing spline by GCV, 10⁶ rows",
            million,
            inferred(gl.smooth_spline, "y ~ x1", criterion="GCV"),
            {"stats": "smooth.spline(d$x1, d$y)"},
        ),
        "lasso-tall": Case(
            "Lasso with 10-fold CV, 10⁵ × 150",
            partial(columns, 10**5, 150),
            traced(gl.lasso),
            {"glmnet": "cv.glmnet(x, d$y)"},
            {"sklearn": by_lasso_cv},
            matrix,
        ),
        "lasso-wide": Case(
            "Lasso with 10-fold CV, 400 × 4,000",
            partial(columns, 400, 4000),
            traced(gl.lasso),
            {"glmnet": "cv.glmnet(x, d$y)"},
            r_setup=matrix,
        ),
        "lasso-logistic": Case(
            "Logistic lasso with 10-fold CV, 20,000 × 150",
            partial(columns, 20_000, 150, "binomial"),
            traced(gl.lasso, family="binomial"),
            {"glmnet": "cv.glmnet(x, d$y, family = 'binomial')"},
            r_setup=matrix,
        ),
        "subset": Case(
            "Best subset of 38 columns",
            partial(columns, 1500, 38),
            traced(gl.best_subset, cv=None),
            {"leaps": "regsubsets(x, d$y, nvmax = 38)"},
            r_setup=matrix,
        ),
        "pls": Case(
            "PLS with 10-fold CV, 20,000 × 150",
            partial(columns, 20_000, 150),
            traced(gl.pls, max_components=25),
            {"pls": "plsr(d$y ~ x, ncomp = 25, scale = TRUE, validation = 'CV')"},
            r_setup=matrix,
        ),
    }


def best_time(function, rows):
    function(rows)
    times = []
    while sum(times) < SECONDS_EACH:
        start = time.perf_counter()
        function(rows)
        times.append(time.perf_counter() - start)
    return min(times)


def best_time_in_r(package, call, setup, rows):
    """None if R or the package is missing."""
    if not RSCRIPT:
        return None
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        Path(folder, "time.R").write_text(
            f"""if (!suppressMessages(require({package}))) quit()
            d <- read.csv("rows.csv", stringsAsFactors = TRUE)
            {setup}
            timed <- function() {{ start <- Sys.time(); {call}; as.numeric(Sys.time() - start, units = "secs") }}
            invisible(timed())
            times <- c()
            while (sum(times) < {SECONDS_EACH}) times <- c(times, timed())
            cat(min(times))"""
        )
        printed = subprocess.run([RSCRIPT, "time.R"], cwd=folder, capture_output=True, text=True, check=True).stdout
    return float(printed.split()[-1]) if printed.strip() else None


def shown(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def main(names):
    warnings.simplefilter("ignore")
    gl.options(progress=False)
    cases = all_cases()
    if unknown := set(names) - set(cases):
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(cases)}.")
    print("| Task | gamlite | Peers | Fastest peer ÷ gamlite |\n|---|--:|---|--:|")
    for case in (cases[name] for name in names or cases):
        rows = case.rows()
        ours = best_time(case.ours, rows)
        peers = {f"R {package}": best_time_in_r(package, call, case.r_setup, rows) for package, call in case.r.items()}
        peers |= {name: best_time(run, rows) for name, run in case.python.items() if importlib.util.find_spec(name)}
        peers = {name.replace("R splines", "R stats"): seconds for name, seconds in peers.items() if seconds}
        listed = ", ".join(f"{name} {shown(seconds)}" for name, seconds in peers.items()) or "none installed"
        ratio = f"{min(peers.values()) / ours:.1f}" if peers else ""
        print(f"| {case.what} | {shown(ours)} | {listed} | {ratio} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
