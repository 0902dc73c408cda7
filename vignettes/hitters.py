# %% [markdown]
# # Selection and shrinkage: what is a hitter worth?
#
# The `Hitters` data has the 1987 salaries of baseball players, with 19 statistics of the season before and of their
# careers. Many of these say nearly the same thing, so least squares on all of them has unstable coefficients. There are
# three remedies: keep a subset of the columns, shrink the coefficients, or regress on a few derived directions.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
hitters = gl.load_dataset("Hitters").dropna()
formula = "Salary ~ ."
folds = np.arange(len(hitters)) % 10

# %% [markdown]
# ## Subsets
#
# `best_subset` finds the best model of each size. The residual sum of squares always falls with the size, so something
# else must choose among them: a criterion such as BIC, or cross-validation. The whole search is repeated in each fold.
# Choosing the columns first and cross-validating afterwards would let the held-out rows help to choose.

# %%
subsets = gl.best_subset(formula, hitters, cv=folds)
print(subsets.summary())
subsets.plot().savefig("figures/hitters-subsets.png")

# %% [markdown]
# The coefficients jump from one size to the next, as correlated columns replace each other. That makes selection a
# high-variance method.
#
# ## Shrinkage
#
# Ridge regression penalises the sum of the squared coefficients, and the lasso the sum of their absolute values. Both
# move smoothly as the penalty `lam` falls. Only the lasso sets coefficients to exactly zero.

# %%
ridge, lasso = gl.ridge(formula, hitters, cv=folds), gl.lasso(formula, hitters, cv=folds)
ridge.plot().savefig("figures/hitters-ridge.png")
lasso.plot().savefig("figures/hitters-lasso.png")

# %% [markdown]
# The error curve is flat near its minimum, beside its standard errors. The one-standard-error rule therefore takes the
# simplest model that the data cannot tell from the best. The result is a `Fit`, which predicts from raw rows.

# %%
simple = lasso.best("cv_1se")
print(simple.params[simple.params != 0].round(3))
print(hitters[["Salary"]].head().assign(predicted=simple.predict(hitters.head()).round()))

# %% [markdown]
# ## Derived directions
#
# Principal components are the directions in which the columns vary most, whatever the response does. Partial least
# squares looks at the response too, so it explains as much of it with fewer components.

# %%
pcr, pls = gl.pcr(formula, hitters, cv=folds), gl.pls(formula, hitters, cv=folds)
explained = {
    name: pd.DataFrame(
        {"of x": path.table["x_variance"], "of y": 1 - path.table["deviance"] / path.table["deviance"][0]}
    )
    for name, path in {"pcr": pcr, "pls": pls}.items()
}
print(pd.concat(explained, axis=1).loc[1:5].round(3))

# %% [markdown]
# ## All the methods, on the same folds
#
# The differences are far smaller than the standard errors: with 263 players, the data cannot rank these methods. (Each
# least error is also a little hopeful, being the least of many.) What the data does show is that a few degrees of
# freedom predict nearly as well as all twenty.

# %%
paths = {
    "best subset": subsets,
    "forward": gl.stepwise(formula, hitters, cv=folds),
    "backward": gl.stepwise(formula, hitters, direction="backward", cv=folds),
    "ridge": ridge,
    "lasso": lasso,
    "elastic net": gl.elastic_net(formula, hitters, cv=folds),
    "least angle": gl.lars(formula, hitters, cv=folds),
    "pcr": pcr,
    "pls": pls,
}
rows = {"least squares": gl.cross_validate(formula, hitters, cv=folds).iloc[0]}
for name, path in paths.items():
    best, simplest = (path.table.loc[path.best_index(rule)] for rule in ("cv", "cv_1se"))
    rows[name] = pd.Series({**best[["df", "cv_error", "cv_se"]], "df by one s.e.": simplest["df"]})
comparison = pd.DataFrame(rows).T[["df", "cv_error", "cv_se", "df by one s.e."]]
print(comparison.round(1))

figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
ax.errorbar(comparison["cv_error"], comparison.index, xerr=comparison["cv_se"], fmt="o", ecolor="0.7")
ax.set_xlabel("least cross-validated mean squared error, ± one s.e.")
ax.invert_yaxis()
figure.savefig("figures/hitters-methods.png")

# %% [markdown]
# ## Three rules
#
# When the columns are orthonormal, each method acts on each least-squares coefficient by itself. Best subset keeps the
# large ones and drops the rest (hard thresholding). Ridge shrinks all in proportion. The lasso moves each towards zero
# by `lam`, and stops there (soft thresholding). The points below are fitted, and not drawn from those formulas.

# %%
n, least_squares = 200, np.linspace(-3, 3, 24)
noise = np.random.default_rng(0).normal(size=(n, len(least_squares)))
x = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(n)
orthonormal = pd.DataFrame(x).add_prefix("x").assign(y=x @ least_squares)
rules = {
    "Best subset, of size 14": gl.best_subset("y ~ .", orthonormal, cv=None).coefs.loc[14],
    "Ridge, lam = 1": gl.ridge("y ~ .", orthonormal, lam=1, cv=None).coefs.loc[1],
    "Lasso, lam = 1": gl.lasso("y ~ .", orthonormal, lam=1, cv=None).coefs.loc[1],
}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
for ax, (title, coefficients) in zip(axes, rules.items(), strict=True):
    ax.axline((0, 0), slope=1, color="0.6", linestyle=":")
    ax.axhline(0, color="0.85", linewidth=0.8)
    ax.plot(least_squares, coefficients.drop("Intercept"), "o", markersize=4)
    ax.set(title=title, xlabel="least-squares coefficient")
axes[0].set_ylabel("estimate")
figure.savefig("figures/hitters-rules.png")
