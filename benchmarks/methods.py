"""Time the methods of each kind of fit on small and large data, and print a Markdown table in milliseconds.

python benchmarks/methods.py [rows ...]
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from peers import outcomes

import gamlite as gl

FITS = {
    "lm": lambda d: gl.lm("y ~ ns(x0, 5) + poly(x1, 3) + x2 * g", d),
    "glm": lambda d: gl.glm("I(y > 0) ~ ns(x0, 5) + poly(x1, 3) + x2 * g", d, family="binomial"),
    "gam": lambda d: gl.gam("y ~ s(x0) + s(x1) + s(x2) + g", d),
    "gam, logistic": lambda d: gl.gam("I(y > 0) ~ s(x0) + te(x1, x2) + s(g, bs='re')", d, family="binomial"),
    "gam with lo": lambda d: gl.gam("y ~ lo(x0) + s(x1, df=4) + g", d),
    "gam with lo, logistic": lambda d: gl.gam("I(y > 0) ~ lo(x0) + lo(x1) + g", d, family="binomial"),
    "lm, mixed": lambda d: gl.lm("y ~ ns(x0, 5) + x1 + g + (x1 | site)", d),
    "glm, ordinal": lambda d: gl.glm("grade ~ ns(x0, 5) + x1 + g", d, family="ordinal"),
    "gam, dispersion": lambda d: gl.gam("fan ~ s(x0) + x1 + g", d, dispersion="~ s(x2)"),
    "glm, Cox": lambda d: gl.glm("Surv(time, event) ~ ns(x0, 5) + x1 + g", d, family="cox"),
    "glm, quantile": lambda d: gl.glm("fan ~ ns(x0, 5) + x1 + g", d, family=gl.Quantile(0.8)),
    "loess": lambda d: gl.loess("y ~ x0", d),
    "smooth_spline": lambda d: gl.smooth_spline("y ~ x0", d),
    "lasso's best": lambda d: gl.lasso("y ~ bs(x0, 8) + bs(x1, 8) + x2 + x3 + g", d).best(),
    "nls": lambda d: gl.nls("y ~ a * sin(b * x0) + c", d, start={"a": 1, "b": 3, "c": 0}),
}


def drawn(figure):
    figure.canvas.draw()
    plt.close(figure)


def methods(path):
    return {
        "summary": lambda fit, d: str(fit.summary()),
        "anova": lambda fit, d: fit.anova(),
        "predict one": lambda fit, d: fit.predict(d[:1]),
        "intervals": lambda fit, d: fit.predict_interval(d),
        "hatvalues": lambda fit, d: fit.hatvalues,
        "partial": lambda fit, d: fit.partial("x0"),
        "contrasts": lambda fit, d: fit.contrasts("g"),
        "slopes": lambda fit, d: fit.slopes("x0"),
        "plot": lambda fit, d: drawn(fit.plot()),
        "check": lambda fit, d: drawn(fit.check()),
        "save": lambda fit, d: fit.save(path),
        "load": lambda fit, d: gl.load(path),
    }


def timed(function, *args):
    start = time.perf_counter()
    try:
        result = function(*args)
    except (AttributeError, ValueError):
        # The method has no meaning for this fit.
        return "", None
    milliseconds = 1000 * (time.perf_counter() - start)
    return f"{milliseconds:,.0f}" if milliseconds >= 10 else f"{milliseconds:.1f}", result


def main(sizes):
    warnings.simplefilter("ignore")
    gl.options(progress=False)
    with tempfile.TemporaryDirectory() as folder:
        calls = methods(Path(folder, "fit.gamlite"))
        print(f"| Fit | Rows | fit | {' | '.join(calls)} |\n|---|{'--:|' * (2 + len(calls))}")
        for name, fitter in FITS.items():
            # The first size only warms up.
            for place, n in enumerate([6000, *sizes]):
                rows = outcomes(n).assign(site=lambda d: d.index // 25)
                fitting, fit = timed(fitter, rows)
                cells = [timed(call, fit, rows)[0] for call in calls.values()]
                if place:
                    print(f"| {name} | {n:,} | {fitting} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main([int(float(size)) for size in sys.argv[1:]] or [1000, 10**6])
