"""Past a limit the refusal comes first, Ctrl-C stops long work, and threads change nothing."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import gamlite as gl

# Runs each call with 2 GiB more address space than its data takes, and interrupts it after some processor time.
# Ten times as much, and the process is ended.
CHILD = """
import json, os, resource, signal, sys, warnings
import matplotlib.figure, numpy as np, pandas as pd, pywt, scipy.optimize, scipy.spatial, gamlite as gl

warnings.simplefilter("ignore")
gl.options(threads=2, progress=False)
rng = np.random.default_rng(0)
long = pd.DataFrame(rng.random((300_000, 5)), columns=list("yxzuv")).assign(id=range(300_000))
long["g"], long["h"] = pd.Categorical(long.id % 300), pd.Categorical(long.id % 301)
long["name"] = long.id.astype(str)
d, wide = long.head(20_000), pd.DataFrame(rng.random((50, 10_000))).add_prefix("c").assign(y=rng.random(50))
gl.gam("y ~ lo(x) + s(z, 3) + h", d.head(2000)), gl.lasso("y ~ x + z", d)
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + 2**31
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))

seconds, calls = json.load(sys.stdin)
outcomes = {}
for call in calls:
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_VIRTUAL, 10 * seconds)
        eval(compile(call, "call", "eval"))
        outcomes[call] = "finished"
    except (Exception, KeyboardInterrupt) as error:
        outcomes[call] = f"{type(error).__name__}: {error}"
signal.setitimer(signal.ITIMER_PROF, 0)
signal.setitimer(signal.ITIMER_VIRTUAL, 0)
outcomes["slope afterwards"] = gl.lm("I(2 * x) ~ x", long).params["x"]
json.dump(outcomes, sys.stdout)
"""
MEMORY = "max_bytes"
REFUSED = {
    "gl.lm('y ~ ns(x, 100000)', d)": MEMORY,
    "gl.lm('y ~ bs(x, degree=99)', d)": "0 to 15",
    "gl.lm('y ~ poly(x, 5000)', d)": "1 to 100",
    "gl.lm('y ~ poly(x, z, u, v, degree=50)', d)": MEMORY,
    "gl.lm('y ~ piecewise(x, seq(.1, .9, length=900000), 100, -1)', d)": MEMORY,
    "gl.lm('y ~ fourier(x, 1, 1000000)', d)": MEMORY,
    "gl.lm('y ~ rbf(x, 1000000)', d)": MEMORY,
    "gl.lm('y ~ wavelet(x, level=20)', d)": MEMORY,
    "gl.lm('y ~ cut(x, 1000000)', d)": "2 to 100,000",
    "gl.lm('y ~ factor(id)', long)": "300,000 levels",
    "gl.lm('y ~ name', long)": "'name'",
    "gl.glm('y ~ g * h', d, family='gamma')": MEMORY,
    "gl.lm('y ~ .', wide)": MEMORY,
    "gl.lm('y ~ .^2', wide)": "limit is 20,000",
    "gl.lm('y ~ ' + '(' * 5000 + 'x' + ')' * 5000, d)": "50",
    "gl.gam('y ~ s(x, k=100000)', long)": MEMORY,
    "gl.gam('y ~ s(x, 10000)', d)": MEMORY,
    "gl.gam('y ~ s(x, z, k=100000)', d)": "100,000 columns",
    "gl.gam('y ~ s(x, z, k=2500)', d)": "4 to 2000",
    "gl.gam('y ~ te(x, z, u, v, k=30)', d)": MEMORY,
    "gl.gam('y ~ s(x, by=factor(id))', d)": MEMORY,
    "gl.gam('y ~ lo(x, span=1e-9)', d)": "too small",
    "gl.gam('y ~ lo(x, span=1e-4)', long)": MEMORY,
    "gl.loess('y ~ .', wide)": "one to 4",
    "gl.smooth_spline('y ~ x', long, lam=0)": MEMORY,
    "gl.best_subset('y ~ .', wide)": "max_subset",
    "gl.lasso('y ~ x + z', d, lam=np.arange(1e6))": "limit is 10,000",
    **{f"gl.{path}('y ~ g * h', d)": MEMORY for path in ("stepwise", "ridge", "elastic_net", "lars", "pcr", "pls")},
    "gl.cross_validate(['y ~ g * h'], d)": MEMORY,
    "gl.fit_peaks('y ~ peaks(x, seq(.1, .9, length=2000))', long)": MEMORY,
    "gl.wavelet_smooth('y ~ id', long, level=1000)": "1 to 18",
    "gl.lm('y ~ ns(x, 1000)', d).model_matrix(long)": MEMORY,
    "gl.lm('y ~ .', wide.iloc[:, -45:]).plot()": "1 to 36",
}
LONG = [
    "gl.lm('y ~ poly(x, 100) + poly(z, 100) + poly(u, 100)', long)",
    "gl.glm('y ~ fourier(x, 1, 500)', long, family='gamma')",
    "gl.gam('y ~ te(x, z, u, k=8)', long, family='gamma', link='log')",
    "gl.gam('y ~ lo(x, z, u, v, span=0.01)', long)",
    "gl.loess('y ~ x + z + u + v', long, span=0.001)",
    "gl.best_subset('y ~ .', pd.DataFrame(rng.random((60, 50))).add_prefix('c').assign(y=rng.random(60)))",
    "gl.cross_validate(['y ~ s(x)'], d, cv=20_000)",
    "gl.fit_peaks('y ~ peaks(x, seq(.1, .9, length=200))', d)",
]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="The address space is capped as Linux does it.")


def outcomes_of(calls, seconds):
    given = json.dumps([seconds, list(calls)])
    child = subprocess.run([sys.executable, "-c", CHILD], input=given, capture_output=True, text=True, timeout=240)
    assert not child.returncode, (child.returncode, child.stderr)
    return json.loads(child.stdout)


@pytest.fixture(scope="module")
def refusals():
    return outcomes_of(REFUSED, seconds=20)


@on_linux
@pytest.mark.parametrize("call", REFUSED)
def test_too_much_is_refused_under_a_cap(refusals, call):
    assert refusals[call].startswith(("DataError", "FormulaError", "ValueError"))
    assert REFUSED[call] in refusals[call]


@on_linux
def test_ctrl_c_stops_long_work_and_spoils_nothing():
    outcomes = outcomes_of(LONG, seconds=0.5)
    assert outcomes.pop("slope afterwards") == pytest.approx(2)
    assert outcomes == dict.fromkeys(LONG, "KeyboardInterrupt: ")


def draw(n):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"t": np.arange(n), "x": rng.random(n), "z": rng.random(n), "g": rng.choice(list("abc"), n)})
    return d.assign(y=np.exp(-(((d.x - 0.5) / 0.1) ** 2)) + d.z + rng.normal(0, 0.3, n))


def test_terms_that_fit_alone_are_refused_together():
    d = draw(500)
    with gl.options(max_bytes=1e6):
        assert gl.lm("y ~ ns(x, 100)", d).df_resid == 399
        with pytest.raises(gl.DataError, match=r"as far as ns\(z, 100\)"):
            gl.lm("y ~ ns(x, 100) + ns(z, 100) + ns(t, 100)", d)


def test_nls_minds_the_memory_limit():
    with gl.options(max_bytes=1e5), pytest.raises(gl.DataError, match=MEMORY):
        gl.nls("y ~ a * exp(b * x)", draw(5000), start={"a": 1, "b": 0})


def banded(fit, d):
    return np.append(fit.predict_interval(d), fit.deviance)


def of_path(method):
    return lambda d: method("y ~ ns(x, 4) + z + g", d, cv=3).table.to_numpy(float)


CALLS = {
    "lm": lambda d: banded(gl.lm("y ~ poly(x, 5) + ns(z, 4) * g", d), d),
    "model_matrix": lambda d: gl.lm("y ~ bs(x, 5) + g", d).model_matrix(d).to_numpy(),
    "glm": lambda d: banded(gl.glm("I(y > 1) ~ x * g", d, family="binomial"), d),
    "gam": lambda d: banded(gl.gam("exp(y) ~ s(x) + s(g, bs='re') + ti(x, z)", d, family="gamma", link="log"), d),
    "partial": lambda d: gl.gam("y ~ s(x, z, k=12) + s(t)", d).partial("t", simultaneous=True).to_numpy(),
    "lo": lambda d: banded(gl.gam("y ~ lo(x) + s(z, 3)", d), d),
    "loess": lambda d: banded(gl.loess("y ~ x", d, span=0.3, robust=True), d),
    "smooth_spline": lambda d: banded(gl.smooth_spline("y ~ x", d), d),
    **{f.__name__: of_path(f) for f in (gl.best_subset, gl.stepwise, gl.ridge, gl.lasso, gl.lars, gl.pcr, gl.pls)},
    "cross_validate": lambda d: gl.cross_validate(["y ~ x", "y ~ s(x, k=8)"], d, cv=3).cv_error.to_numpy(),
    "nls": lambda d: banded(gl.nls("y ~ a * exp(b * z)", d, start={"a": 1, "b": 1}), d),
    "fit_peaks": lambda d: banded(gl.fit_peaks("y ~ peaks(x, [0.45]) + z", d), d),
    "wavelet_smooth": lambda d: gl.wavelet_smooth("y ~ t", d).fittedvalues.to_numpy(),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_bits_do_not_depend_on_the_threads(name):
    d = draw(70_000)
    with gl.options(threads=1):
        alone = CALLS[name](d)
    with gl.options(threads=3):
        assert_array_equal(CALLS[name](d), alone)


def test_blas_is_held_and_released_from_any_thread():
    def counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    def spy(x):
        seen.update(counts())
        return x

    seen, before, d = set(), counts(), draw(50)
    gl.lm("y ~ x", d)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(gl.lm, "y ~ spy(x)", d, env={"spy": spy}).result()
    assert min(seen) == 1 and counts() == before


def test_fits_from_several_threads_at_once():
    jobs = [(call, d) for d in (draw(600), draw(900)) for call in CALLS.values()]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: job[0](job[1]), jobs))
    for found, (call, d) in zip(together, jobs, strict=True):
        assert_array_equal(found, call(d))
