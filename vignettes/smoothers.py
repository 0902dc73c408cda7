# %% [markdown]
# # Three smoothers on the same data
#
# A smoothing spline, a local regression and a backfitted additive model each let the data choose the shape of a
# curve. Here all three describe how wage changes with age, and cross-validation says how flexible to be.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
wage = gl.load_dataset("Wage")
ages = {"age": np.linspace(18, 80, 200)}

# %% [markdown]
# ## A smoothing spline
#
# The spline minimises the residual sum of squares plus `lam` times its integrated squared curvature. We can fix its
# effective degrees of freedom, or let leave-one-out cross-validation choose them. That takes one fit and not 3,000,
# because the error without row *i* is its residual over one minus its leverage.

# %%
wiggly = gl.smooth_spline("wage ~ age", wage, df=16)
chosen = gl.smooth_spline("wage ~ age", wage)
for name, fit in {"df=16": wiggly, "LOOCV": chosen}.items():
    print(f"{name}: {fit.edf.sum():.2f} df, leave-one-out error {fit.loocv:.1f}")

# %% [markdown]
# ## Local regression
#
# Loess fits a quadratic to the rows nearest each age. The span is the share of rows that count as near.
# A robust fit gives little weight to the band of very high earners, so it follows the typical wage and not the mean.

# %%
narrow = gl.loess("wage ~ age", wage, span=0.2)
wide = gl.loess("wage ~ age", wage, span=0.5)
robust = gl.loess("wage ~ age", wage, span=0.5, robust=True)
print(gl.anova(wide, narrow))

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
panels = {
    "Smoothing spline": {"df = 16": wiggly, f"df = {chosen.edf.sum():.1f} (LOOCV)": chosen},
    "Loess": {"span 0.2": narrow, "span 0.5": wide, "span 0.5, robust": robust},
}
for ax, (title, fits) in zip(axes, panels.items(), strict=True):
    ax.scatter(wage.age, wage.wage, s=4, color="0.8")
    for label, fit in fits.items():
        ax.plot(ages["age"], fit.predict(ages), label=label)
    ax.set(title=title, xlabel="age", ylim=(0, 370))
    ax.legend(frameon=False, loc="upper center", ncols=3, fontsize="small", columnspacing=1)
axes[0].set_ylabel("wage")
figure.savefig("figures/smoothers-curves.png")

# %% [markdown]
# The narrow span's extra wiggles are no better than chance.
#
# ## How flexible?
#
# `cross_validate` scores formulas on the same folds. Each error curve is flat near its minimum, so any choice
# there does about as well. The one-standard-error rule takes the simplest model within one standard error of the best.

# %%
by_df = gl.cross_validate([f"wage ~ s(age, df={df})" for df in (1, 2, 3, 4, 6, 8, 12, 16)], wage)
by_span = gl.cross_validate([f"wage ~ lo(age, span={span})" for span in (2, 1, 0.7, 0.5, 0.3, 0.2, 0.1)], wage)
figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for ax, errors in zip(axes, (by_df, by_span), strict=True):
    errors.plot(ax=ax)
    print(errors.round(1))
    print(f"Least error: {errors.best_index('cv')}")
    print(f"Simplest within one standard error: {errors.best_index('cv_1se')}\n")
figure.savefig("figures/smoothers-errors.png")

# %% [markdown]
# Here that rule goes too far: it takes the straight line, and the widest span. The standard errors are large because
# the few very high earners fall unevenly among the folds. That moves every formula's error alike, and so says little
# about their differences. The least error, at about 7 df in both tables, agrees with leave-one-out above.
#
# ## Several predictors: backfitting
#
# An additive model smooths each variable's partial residuals in turn, until no curve changes. `pvalue_nonlinear`
# asks whether a term needs to be curved: age does, and year does not.

# %%
additive = gl.gam("wage ~ s(year, df=4) + lo(age, span=0.7) + education", wage)
print(additive.summary())
additive.plot().savefig("figures/smoothers-additive.png")

# %% [markdown]
# A local regression in two variables lets them interact. Here the surface is little more than the sum of two curves.

# %%
surface = gl.gam("wage ~ lo(year, age, span=0.5) + education", wage)
print(f"AIC: additive {additive.aic:.1f}, surface {surface.aic:.1f}")
surface.plot("lo(year, age, span=0.5)").savefig("figures/smoothers-surface.png")
