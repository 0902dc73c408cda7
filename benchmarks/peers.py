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


def grouped(n, subjects, raters=20, family="gaussian"):
    """Subjects with their own lines, crossed with raters."""
    rng = np.random.default_rng(3)
    x, subject, rater = rng.random(n), rng.integers(subjects, size=n), rng.integers(raters, size=n)
    eta = x + rng.normal(0, 0.8, subjects)[subject] + x * rng.normal(0, 0.6, subjects)[subject]
    eta += rng.normal(0, 0.4, raters)[rater]
    y = rng.normal(eta) if family == "gaussian" else 1 * (rng.logistic(size=n) < eta)
    return pd.DataFrame({"x": x, "subject": subject, "rater": rater, "y": y}).assign(
        subject=lambda d: ("s" + d.subject.astype(str)).astype("category"),
        rater=lambda d: ("r" + d.rater.astype(str)).astype("category"),
    )


def outcomes(n):
    """A response of each further kind."""
    rng, frame = np.random.default_rng(4), curves(n)
    eta = np.sin(4 * frame.x0) + frame.x1
    grade, counts = np.digitize(eta + rng.logistic(size=n), [0, 1, 2]), rng.poisson(np.exp(eta))
    return frame.assign(
        grade=pd.Categorical.from_codes(grade, list("abcd"), ordered=True),
        fan=rng.normal(eta, np.exp(frame.x2 - 1)),
        share=rng.beta(3 * np.exp(eta / 2), 3),
        wild=eta + rng.standard_t(4, n),
        amount=rng.gamma(counts, 0.5),
        count=counts * (rng.random(n) > frame.x2 / 2),
        time=rng.exponential(np.exp(-eta)),
        event=1 * (rng.random(n) < 0.6),
    )


def inferred(function, formula, **arguments):
    def run(rows):
        fit = function(formula, rows, **arguments)
        return getattr(fit, "bse", None), fit.fittedvalues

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


def beside(what, rows, function, formula, package, call, **arguments):
    """`call` is R's, with a place for the formula."""
    ours = inferred(function, formula, **arguments)
    return Case(what, rows, ours, {package: call.format(formula)}, r_setup="library(splines)")


def smregression_cases():
    few, local = partial(curves, 250), "y ~ s(x0, df=5) + lo(x1, span=0.4) + g"
    by_level = "y ~ g + s(x0, by=g, bs='cr', k=10)"
    return {
        "spline-small": Case(
            "Smoothing spline by GCV, 250 rows",
            few,
            lambda rows: gl.smooth_spline("y ~ x1", rows, criterion="GCV").fittedvalues,
            {"stats": "smooth.spline(d$x1, d$y)"},
        ),
        "loess-small": beside("Loess, 250 rows", few, gl.loess, "y ~ x1", "stats", "loess({}, d)"),
        "backfit-tiny": beside("Backfitting, 250 rows", few, gl.gam, local, "gam", "gam({}, data = d)"),
        "by-level": Case(
            "A curve for each of 60 levels, and the summary",
            partial(curves, 15_000, levels=60),
            lambda rows: gl.gam(by_level, rows).summary(),
            {"mgcv": f"summary(bam({by_level}, data = d, discrete = TRUE))"},
        ),
    }


def grouped_cases():
    slopes, crossed = "y ~ x + (x | subject)", "y ~ x + (1 | subject) + (1 | rater)"
    lmer = "lme4", "lmer({}, d, control = lmerControl(calc.derivs = FALSE))"
    in_r = {"mgcv": "bam(y ~ s(x0, bs = 'cr') + s(x1, g, bs = 'fs', k = 6, xt = 'cr'), data = d, discrete = TRUE)"}
    return {
        "slopes-small": beside("Random slopes, 180 rows", partial(grouped, 180, 18), gl.lm, slopes, *lmer),
        "slopes": beside("Random slopes, 3 × 10⁵ rows", partial(grouped, 300_000, 20_000), gl.lm, slopes, *lmer),
        "crossed": beside("Crossed effects, 2,500 × 800", partial(grouped, 60_000, 2500, 800), gl.lm, crossed, *lmer),
        "crossed-logistic": beside(
            "Logistic, crossed effects, 800 × 120",
            partial(grouped, 25_000, 800, 120, "binomial"),
            gl.glm,
            crossed,
            "glmmTMB",
            "glmmTMB({}, d, binomial)",
            family="binomial",
        ),
        "factor-smooth": Case(
            "A factor smooth of 120 levels",
            partial(curves, 25_000, levels=120),
            inferred(gl.gam, "y ~ s(x0, k=10) + s(x1, g, bs='fs', k=6)"),
            in_r,
        ),
        "panel": Case(
            "15,000 fixed effects, clustered errors, 10⁶ rows",
            partial(grouped, 10**6, 15_000),
            lambda rows: gl.lm("y ~ x + rater + subject", rows).robust("HC1", cluster="subject").bse,
            {"fixest": "se(feols(y ~ x | subject + rater, d, cluster = ~subject, nthreads = 2, notes = FALSE))"},
        ),
    }


def response_cases():
    many, right = partial(outcomes, 10**5), "ns(x0, df=5) + x1 + x2 + g"
    kinds = [
        ("ordinal", "Ordinal", "grade", "ordinal", "clm({}, data = d)", "ordinal"),
        ("multinomial", "Multinomial", "grade", "nnet", "multinom({}, d, trace = FALSE)", "multinomial"),
        ("cox", "Cox", "Surv(time, event)", "survival", "coxph({}, d)", "cox"),
        ("quantile", "Quantile", "fan", "quantreg", "rq({}, 0.8, d, method = 'pfn')", gl.Quantile(0.8)),
    ]
    cases = {
        name: beside(f"{what} regression, 10⁵ rows", many, gl.glm, f"{left} ~ {right}", package, call, family=family)
        for name, what, left, package, call, family in kinds
    }
    two, spread = "s(x0, bs='cr', k=10) + s(x1, bs='cr', k=10)", "~ s(x2, bs='cr', k=10)"
    each = f"as.integer(grade) - 1 ~ {two}, ~ {two}, ~ {two}"
    smooth = [
        ("ordinal", "grade", f"gam(as.integer(grade) ~ {two}, ocat(R = 4), d)", {"family": "ordinal"}),
        ("multinomial", "grade", f"gam(list({each}), multinom(3), d)", {"family": "multinomial"}),
        ("beta", "share", "gam({}, betar, d)", {"family": "beta"}),
        ("t", "wild", "gam({}, scat, d)", {"family": "student_t"}),
        ("Tweedie", "amount", "gam({}, tw, d)", {"family": "tweedie"}),
        ("spread", "fan", f"gam(list({{}}, {spread}), gaulss, d)", {"dispersion": spread}),
        ("zeros", "count", f"gam(list({{}}, {spread}), ziplss, d)", {"family": "poisson", "zero": spread}),
        ("Cox", "Surv(time, event)", f"gam(time ~ {two}, cox.ph, d, weights = event)", {"family": "cox"}),
        ("quantile", "fan", "qgam({}, d, 0.8, control = list(progress = FALSE))", {"family": gl.Quantile(0.8)}),
    ]
    for name, left, call, arguments in smooth:
        what, package = f"GAM of 3,000 rows: {name}", "qgam" if name == "quantile" else "mgcv"
        rows = partial(outcomes, 3000)
        cases[f"gam-{name.lower()}"] = beside(what, rows, gl.gam, f"{left} ~ {two}", package, call, **arguments)
    return cases


def regression_cases():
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
    cases = regression_cases() | smregression_cases() | grouped_cases() | response_cases()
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
