# %% [markdown]
# # Wages: from polynomials to additive models
#
# How does pay depend on age? The Wage data hold the yearly wages, in thousands of dollars, of 3,000 men in the
# Mid-Atlantic region of the United States. They come from *An Introduction to Statistical Learning* (James,
# Witten, Hastie and Tibshirani). We fit ever more flexible curves, add other variables, and end with a model for
# the chance of a high wage.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
pd.set_option("display.float_format", "{:.7g}".format)
wage = gl.load_dataset("Wage")
ages = pd.DataFrame({"age": np.linspace(18, 80, 311)})
print(wage[["wage", "age", "year", "education"]].head())


def draw_curves(fits, name):
    """A panel for each fit: the data, the fitted curve and its 95% band."""
    figure, axes = plt.subplots(1, len(fits), figsize=(4.4 * len(fits), 3.8), sharey=True, layout="constrained")
    for ax, (title, fit) in zip(axes, fits.items(), strict=True):
        band = fit.predict_interval(ages)
        ax.scatter(wage.age, wage.wage, s=5, color="0.75", linewidths=0)
        ax.fill_between(ages.age, band["lower"], band["upper"], alpha=0.3, linewidth=0)
        ax.plot(ages.age, band["fit"], linewidth=2)
        ax.set(title=title, xlabel="age")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("wage (thousand dollars)")
    figure.savefig(f"figures/wage-{name}.png", dpi=130)


# %% [markdown]
# ## Polynomials
#
# A formula names the response, then a tilde, then the terms. `poly(age, 4)` gives four orthogonal polynomials, so
# each row of the summary tests one more degree.

# %%
quartic = gl.lm("wage ~ poly(age, 4)", wage)
print("", quartic.summary(), sep="\n")

# %% [markdown]
# Which degree is enough? `anova` tests each fit against the one before. The square and the cube clearly help, the
# fourth power is borderline (p = 0.05), and the fifth adds nothing.

# %%
degrees = [gl.lm(f"wage ~ poly(age, {degree})", wage) for degree in range(1, 6)]
print("\nPolynomials of degree 1 to 5:", gl.anova(*degrees), sep="\n")

# %% [markdown]
# ## Steps
#
# A polynomial is global: the young men's wages bend the curve for the old. `cut` is the local extreme, with one
# mean for each band of ages. The intercept is the first band's mean, and the other rows are differences from it.
# The steps are easy to read, but they miss the steep rise before 30.

# %%
steps = gl.lm("wage ~ cut(age, 4)", wage)
print("\nFour age bands:", steps.summary().coefficients.round(2), sep="\n")
draw_curves({"Polynomial of degree 4": quartic, "Four steps": steps}, "polynomial-steps")

# %% [markdown]
# ## Splines
#
# A spline is a polynomial between each pair of *knots*, joined smoothly.
#
# - `piecewise(age, knots, degree=1)` joins straight lines. Each knot's coefficient is the change of slope there.
# - `bs` joins cubics. Its band flares at the ends, where data are few.
# - `ns`, the natural spline, must be straight beyond the data, which steadies the ends. Given `df`, it puts its
#   knots at quantiles.
# - `s`, the smoothing spline, has many knots and pays a penalty for curvature. The data choose the penalty, so there
#   is nothing to tune. Its flexibility is counted in effective degrees of freedom (edf).
#
# The curves agree wherever the data are plentiful, and their leave-one-out errors are close.

# %%
splines = {
    "Linear spline": gl.lm("wage ~ piecewise(age, knots=[25, 40, 60], degree=1)", wage),
    "Cubic spline": gl.lm("wage ~ bs(age, knots=[25, 40, 60])", wage),
    "Natural spline": gl.lm("wage ~ ns(age, df=4)", wage),
    "Smoothing spline": gl.gam("wage ~ s(age)", wage),
}
draw_curves(splines, "splines")
fits = {"Line": degrees[0], "Steps": steps, "Quartic": quartic, **splines}
scores = pd.DataFrame({name: {"df": fit.edf.sum(), "aic": fit.aic, "loocv": fit.loocv} for name, fit in fits.items()})
print("\nCurves in age:", scores.T.round(1), sep="\n")

# %% [markdown]
# ## An additive model
#
# Age is not all that matters. A generalised additive model (GAM) adds up one function of each variable. Each panel
# of its plot shows one effect, with the others held fixed and centred on zero.
#
# Wages peak in middle age and rise with each level of education. The smooth of `year` has an edf near 1: it is
# almost a straight line.

# %%
additive = gl.gam("wage ~ s(year) + s(age) + education", wage)
print("", additive.summary(), sep="\n")
additive.plot().savefig("figures/wage-gam.png", dpi=130)

# %% [markdown]
# Does `year` belong in the model, and does it need a curve? Compare three nested fits: without it, with a line, and
# with a curve of 4 degrees of freedom. The line is needed, and the curve is not.

# %%
without = gl.gam("wage ~ s(age, df=5) + education", wage)
line, curve = without.update("~ . + year", wage), without.update("~ . + s(year, df=4)", wage)
print("\nYear: left out, as a line, as a curve:", gl.anova(without, line, curve), sep="\n")

# %% [markdown]
# A confidence interval bounds the *mean* wage of men like these. A prediction interval bounds *one man's* wage, and
# is far wider. It takes the errors to be normal with one variance, which for skewed wages is only roughly so.

# %%
men = pd.DataFrame({"year": 2008, "age": [25, 45, 65], "education": "4. College Grad"})
for kind in ("confidence", "prediction"):
    print(f"\n95% {kind} intervals:", men.join(additive.predict_interval(men, kind=kind).round(1)), sep="\n")

# %% [markdown]
# ## The chance of a high wage
#
# The scatter plots show a separate group above 250. A logistic GAM models the log-odds of being in it.
#
# First look at the counts: no man without a high-school diploma earns that much. That level's log-odds would be
# minus infinity. gamlite would warn of this *separation* and name the level; here we leave those men out.

# %%
print("", pd.crosstab(wage.education, (wage.wage > 250).rename("wage > 250")), sep="\n")
schooled = wage[wage.education != "1. < HS Grad"]
rich = gl.gam("I(wage > 250) ~ year + s(age, df=5) + education", schooled, family="binomial")
print("", rich.summary(), sep="\n")
rich.plot().savefig("figures/wage-logistic-terms.png", dpi=130)

# %% [markdown]
# Only 79 men earn that much, so the evidence on age is weak. The test that its curve is zero (p = 0.10) and the test
# that it is straight (p = 0.03) are different approximations, and here they fall on either side of 0.05.
#
# Intervals are made on the logit scale and then mapped back, so they stay between 0 and 1 and are not symmetric.
# They are wide at both ends: high earners are rare among the young, and the old are few.

# %%
working = ages[ages.age <= 72]
figure, axes = plt.subplots(1, 2, figsize=(8.8, 3.8), sharey=True, layout="constrained")
for ax, level in zip(axes, ["4. College Grad", "5. Advanced Degree"], strict=True):
    band = rich.predict_interval(working.assign(year=2008, education=level))
    ax.fill_between(working.age, band["lower"], band["upper"], alpha=0.3, linewidth=0)
    ax.plot(working.age, band["fit"], linewidth=2)
    ax.set(title=f"{level[3:]}, 2008", xlabel="age", xlim=(18, 72), ylim=(0, 0.36))
    ax.spines[["top", "right"]].set_visible(False)
axes[0].set_ylabel("probability of a wage above 250")
figure.savefig("figures/wage-logistic.png", dpi=130)

print("\nThe chance of a wage above 250:", men.join(rich.predict_interval(men).round(4)), sep="\n")
print("\nThe figures are in the folder 'figures'.")
