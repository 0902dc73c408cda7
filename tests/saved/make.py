"""Write a file of each kind of fit, with what it must give: `python tests/saved/make.py`.

Files go to the folder of the present version of the format. A file that is there already never changes.
"""

import json
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import gamlite as gl
from gamlite.data.source import take_snapshot
from gamlite.saving.files import VERSION

STATISTICS = (
    *("nobs", "df_resid", "deviance", "null_deviance", "dispersion", "llf", "aic", "bic", "rsquared", "rsquared_adj"),
    *("loocv", "params", "bse", "edf", "lam"),
)


def softened(x, power):
    return np.abs(x) ** power


ENV = {"softened": softened, "knots": [0.3, 0.6]}


def rows(n=120, seed=0):
    random = np.random.default_rng(seed)
    x, z, noise = random.uniform(size=n), random.uniform(size=n), random.normal(size=n)
    t, group = np.linspace(0, 1, n), np.arange(n) % 40
    mean = np.sin(5 * x) + z + np.sin(group) / 2
    columns = {
        "x": x,
        "z": z,
        "t": t,
        "g": random.choice(["north", "east", "süd"], n),
        "k": random.integers(1, 4, n),
        "id": [f"p{i}" for i in group],
        "flag": random.uniform(size=n) < 0.5,
        "day": pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(np.round(300 * z), unit="D"),
        "w": random.uniform(1, 2, n),
        "y": mean + 0.3 * noise,
        "size": np.exp(mean + 0.3 * noise),
        "count": random.poisson(np.exp(mean + 0.5 * noise)),
        "win": (mean + noise > 0.6).astype(int),
        "signal": 1 + gl.profile(t, 0.3, 0.1, "gaussian") + gl.profile(t, 0.7, 0.1, "gaussian") + 0.1 * noise,
    }
    return pd.DataFrame(columns, pd.Index([f"row {i}" for i in range(n)], name="case"))


def with_lists(d):
    return d.assign(ragged=[[x, z, t][:k] for x, z, t, k in zip(d.x, d.z, d.t, d.k, strict=True)])


def with_sums(d):
    return d.assign(**{name: [[x, x / 2, 1 - x][:k] for x, k in zip(d[name], d.k, strict=True)] for name in "tzx"})


def new_rows():
    """Well inside the fitted ranges."""
    new = rows().iloc[20:26]
    return new.assign(x=np.linspace(0.1, 0.9, 6), z=np.linspace(0.8, 0.2, 6), t=np.linspace(0.11, 0.93, 6))


def _classifier(d):
    from gamlite.sklearn import GAMClassifier

    return GAMClassifier("s(x, k=5) + g").fit(d[["x", "g"]], d.win).fit_


def _parquet(d, folder=tempfile.TemporaryDirectory()):  # noqa: B008  (it must outlive the call)
    d.to_parquet(path := Path(folder.name) / "rows.parquet", row_group_size=50)
    return gl.gam("count ~ s(x, k=5) + g + factor(k)", path, family="poisson")


def _absorbed(d):
    with patch("gamlite.terms.absorbed.LEAST_ABSORBED", 40):
        return gl.lm("y ~ id + x", d)


def _quietly(function, *args, **arguments):
    with warnings.catch_warnings(action="ignore", category=gl.GamliteWarning):
        return function(*args, **arguments)


LINEAR = "y ~ poly(x, 3) + z + g"
FITS = {
    "lm": lambda d: gl.lm("y ~ ns(x, knots=knots) + C(g, Sum) * flag + day + factor(k)", d, weights="w", env=ENV),
    "lm_bases": lambda d: gl.lm("y ~ bs(x, df=5) + piecewise(z, [0.5], 1) + fourier(t, 1, 2) + rbf(w, 3)", d),
    "lm_expressions": lambda d: gl.lm(
        "log(size) ~ softened(x, 1.5) + cut(z, c(-Inf, 0.5, Inf)) + I(g %in% c('east', 'north')) + scale(w)", d, env=ENV
    ),
    "lm_subset": lambda d: gl.lm("y ~ x", d, subset="z > least", offset="log(w)", env={"least": 0.2}),
    "lm_aliased": lambda d: _quietly(gl.lm, "y ~ x + I(2 * x) + z", d),
    "lm_without_margin": lambda d: gl.lm("y ~ z:x + x", d),
    "separated": lambda d: _quietly(gl.glm, "I(win * (g != 'east')) ~ g + x", d, family="binomial"),
    "robust": lambda d: gl.gam("y ~ s(x, k=5) + g", d).robust("HC3"),
    "clustered": lambda d: gl.gam("y ~ x + g + s(id, bs='re')", d).robust("HC1", cluster=["id", "g"]),
    "newey_west": lambda d: gl.lm("y ~ x + g", d).robust(lags=3),
    "firth": lambda d: gl.glm("I(win * (g != 'east')) ~ g + x", d, family="binomial", firth=True),
    "binomial": lambda d: gl.glm("cbind(count, k) ~ x + g", d, family="binomial", link="probit"),
    "quasibinomial": lambda d: gl.glm("win ~ x", d, family="quasibinomial"),
    "poisson": lambda d: gl.glm("count ~ x + offset(log(w))", d, family="poisson"),
    "quasipoisson": lambda d: gl.glm("count ~ x", d, family="quasipoisson"),
    "gamma": lambda d: gl.gam("size ~ s(x, k=5)", d, family="gamma", link="log"),
    "inverse_gaussian": lambda d: gl.glm("size ~ x", d, family="inverse_gaussian", link="log"),
    "negative_binomial": lambda d: gl.gam("count ~ s(x, k=5)", d, family="negative_binomial"),
    "tweedie": lambda d: gl.glm("count ~ x", d, family=gl.Tweedie(power=1.4)),
    "tweedie_power": lambda d: gl.glm("I(size * (count > 0)) ~ x", d, family="tweedie"),
    "beta": lambda d: gl.glm("I(size / (1 + size)) ~ x", d, family="beta"),
    "student_t": lambda d: gl.gam("I(y * abs(y) ** 0.5) ~ s(x, k=5)", d, family="student_t"),
    "gam": lambda d: gl.gam("y ~ s(x, k=5, by=g) + g + s(z, bs='ps', k=6) + s(t, bs='cc', k=5)", d, select=True),
    "gam_tensor": lambda d: gl.gam("y ~ te(x, z, k=3) + s(t, bs='tp', k=4)", d, criterion="GCV"),
    "gam_kernels": lambda d: gl.gam("y ~ s(x, z, bs='gp', k=6) + s(t, bs='ds', k=5) + t2(w, size, k=3)", d.head(60)),
    "spellings": lambda d: gl.gam("y ~ s(x, bs='cp', k=5) + rcs(z, 3) + interaction(g, flag) + ordered(k)", d),
    "gam_random": lambda d: gl.gam("y ~ s(x, k=5) + s(id, bs='re')", d),
    "gam_shaped": lambda d: gl.gam("y ~ s(z, k=5, constraint='increasing') + s(x, k=5)", d),
    "gam_lo": lambda d: gl.gam("y ~ lo(round(x, 1)) + s(z, k=5)", d),
    "smooth_spline": lambda d: gl.smooth_spline("y ~ round(x, 1)", d, df=5),
    "smooth_spline_banded": lambda d: gl.smooth_spline("y ~ round(x, 1)", d, lam=0.01),
    "loess": lambda d: gl.loess("y ~ round(x, 1)", d, robust=True),
    "best_subset": lambda d: gl.best_subset(LINEAR, d, cv=None).at(2),
    "stepwise": lambda d: gl.stepwise(LINEAR, d, unit="column", cv=None).at(2),
    "ridge": lambda d: gl.ridge("win ~ x + g", d, family="binomial", lam=[0.1], cv=None).at(0.1),
    "lasso": lambda d: gl.lasso(LINEAR, d, unpenalized="z", cv=None).at(0.05),
    "lasso_wavelet": lambda d: gl.lasso("signal ~ wavelet(t, 'haar', 3)", d, cv=None).at(0.05),
    "elastic_net": lambda d: gl.elastic_net(LINEAR, d, cv=None).at(0.05),
    "lars": lambda d: gl.lars(LINEAR, d, cv=None).at(3),
    "pcr": lambda d: gl.pcr(LINEAR, d, cv=None).at(3),
    "pls": lambda d: gl.pls(LINEAR, d, cv=None).at(2),
    "lists_unused": lambda d: gl.lm("y ~ x", take_snapshot(with_lists(d), ["y", "x", "ragged"])),
    "summed": lambda d: gl.gam("y ~ s(t, by=z, k=5) + te(x, w, k=3)", with_sums(d)),
    "group_lasso": lambda d: gl.lasso(LINEAR, d, unit="term", penalties={"z": 2}, cv=None).at(0.05),
    "pls_responses": lambda d: gl.pls("cbind(y, size) ~ x + z + g", d, cv=None).at(2),
    "nls": lambda d: gl.nls(
        "y ~ a * sin(b * x) + softened(z, p)", d, start={"a": 1, "b": 5, "p": 1}, bounds={"a": (0, None)}, env=ENV
    ),
    "fit_peaks": lambda d: gl.fit_peaks("signal ~ peaks(t, [0.3, 0.7]) + t", d),
    "nls_vectors": lambda d: gl.nls(
        "y ~ spline(x, [0, 0.3, 0.6, 1], v) + b[g] * z",
        d,
        start={"v": [0, 1, 0, -1], "b": 0},
        fixed=["v[0]"],
        background="~ t",
    ),
    "nls_whole_columns": lambda d: gl.nls(
        "y ~ a * sin(b * x) + softened(z, p)", d, start={"a": 1, "b": 5, "p": 1}, env=ENV, whole_columns=True
    ),
    "nls_counts": lambda d: gl.nls("count ~ a * exp(b * t)", d, start={"a": 1, "b": 0}, family="poisson"),
    "tied_peaks": lambda d: gl.fit_peaks(
        "signal ~ peaks(t, [0.3, 0.7]) + s(t, k=6)", d, ties={"center[1]": "center[0] + 0.4"}
    ),
    "wavelet_smooth": lambda d: gl.wavelet_smooth("signal ~ t", d),
    "parquet": _parquet,
    "mixed": lambda d: gl.lm("y ~ x + (x | id) + (1 | k:g)", d),
    "mixed_poisson": lambda d: gl.glm("count ~ x + (1 | id)", d, family="poisson"),
    "factor_smooth": lambda d: gl.gam("y ~ s(z, k=4, id=1) + s(t, k=4, id=1) + s(x, g, bs='fs', k=4)", d),
    "autoregressive": lambda d: gl.lm("y ~ x", d, correlation=gl.AR1(by="g")),
    "ordinal": lambda d: gl.gam("k ~ s(x, k=5) + g", d, family="ordinal"),
    "multinomial": lambda d: gl.glm("g ~ x + flag", d, family="multinomial"),
    "dispersion": lambda d: gl.gam("y ~ s(x, k=5) + z + (1 | id)", d, dispersion="~ z + offset(log(w))"),
    "zero_inflated": lambda d: gl.glm("I(count * flag) ~ x", d, family="negative_binomial", zero="~ z"),
    "cox": lambda d: gl.gam("Surv(t, t + size, flag) ~ s(x, k=5) + z + strata(g)", d, family="cox"),
    "quantile": lambda d: gl.glm("y ~ x + g", d, family=gl.Quantile(0.7)),
    "smooth_quantile": lambda d: gl.gam("y ~ s(x, k=5) + z", d, family=gl.Quantile(0.7)),
    "absorbed": _absorbed,
    "classifier": _classifier,
}
# These are also kept with their rows.
WITH_ROWS = ("lm", "gam_lo", "loess", "lists_unused")


def answers(fit, new, has_rows=False):
    """All the numbers that the fit gives. What it refuses is left out."""
    asks = {name: lambda name=name: getattr(fit, name) for name in STATISTICS} | {
        "predict": lambda: fit.predict(new),
        "predict_interval": lambda: fit.predict_interval(new),
        "predict_terms": lambda: fit.predict_terms(new),
        "predict_survival": lambda: fit.predict_survival(new, [1, 2]),
        "smooths": lambda: fit.summary().smooths,
        "partial": lambda: fit.partial(fit.edf.index[-1]).iloc[::50],
    }
    if has_rows:
        asks |= {"resid": lambda: fit.resid.iloc[:6], "hatvalues": lambda: fit.hatvalues.iloc[:6]}
    found = {}
    for name, ask in asks.items():
        try:
            found[name] = np.asarray(ask(), float).ravel().tolist()
        except (ValueError, AttributeError):
            continue
    return found


def record_keys(paths):
    """The keys that each kind of record has in any of these files."""
    found = {}
    for path in paths:
        for kind, values in json.loads(zipfile.ZipFile(path).read("fit.json"))["records"]:
            found.setdefault(kind, set()).update(values)
    return {kind: sorted(found[kind]) for kind in sorted(found)}


def _write(path, entries):
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    folder = Path(__file__).parent / f"v{VERSION}"
    folder.mkdir(exist_ok=True)
    # The tests read these rows back, so that they need no random numbers to stay the same.
    if not (folder / "new.json").exists():
        new_rows().to_json(folder / "new.json", orient="table", double_precision=15)
        _write(folder / "expected.json", {})
    new, expected = (
        pd.read_json(folder / "new.json", orient="table"),
        json.loads((folder / "expected.json").read_text()),
    )
    for name, make in FITS.items():
        if name in expected:
            continue
        fit = make(rows())
        for has_rows in (False, True) if name in WITH_ROWS else (False,):
            stem = f"{name}_with_rows" if has_rows else name
            fit.save(folder / f"{stem}.gamlite", rows=has_rows)
            expected[stem] = answers(fit, new, has_rows)
    _write(folder / "expected.json", expected)
    _write(folder / "fields.json", record_keys(folder.glob("*.gamlite")))


if __name__ == "__main__":
    main()
