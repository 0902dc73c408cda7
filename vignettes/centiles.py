# %% [markdown]
# # Choosing a distribution, and drawing its centiles
#
# A laboratory needs a reference range for a hormone: at each age, the values between which 94% of healthy people lie.
# A model of the mean is not enough for that. The spread and the skew must be right too.
#
# The 2,000 measurements are simulated, so that we can check the answer. They follow a gamma distribution whose mean
# peaks in adolescence, and whose coefficient of variation falls from about 60% in infancy to 30% in adults.

# %%
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import gamlite as gl

Path("figures").mkdir(exist_ok=True)


def true_distribution(age):
    mean = 40 + 4 * age + 220 * np.exp(-(((age - 14) / 4) ** 2))
    variation = 0.3 + 0.3 * np.exp(-age / 6)
    return stats.gamma(1 / variation**2, scale=mean * variation**2)


rng = np.random.default_rng(0)
age = rng.uniform(0, 30, 2000)
people = pd.DataFrame({"age": age, "hormone": true_distribution(age).ppf(rng.uniform(size=2000))})

# %% [markdown]
# ## The usual model fails
#
# A Gaussian fit finds the mean well. But it has one variance for all ages and no skew, so its lowest centile is
# negative in young children, and its highest is too low in adolescents.

# %%
formula = "hormone ~ s(age)"
usual = gl.gam(formula, people)
usual.plot_centiles("age").savefig("figures/centiles-gaussian.png")

# %% [markdown]
# ## Comparing distributions
#
# `family` chooses the shape of the distribution, and `dispersion` lets its spread follow age. These fits all have the
# same response, so their AICs can be compared. A fit to `log(hormone)` could not join them.
#
# We also count the people outside each fit's range. There should be 3% on each side.

# %%
fits = {
    "Gaussian": usual,
    "Gaussian, spread by age": gl.gam(formula, people, dispersion="~ s(age)"),
    "t, spread by age": gl.gam(formula, people, family="student_t", dispersion="~ s(age)"),
    "gamma": gl.gam(formula, people, family="gamma", link="log"),
    "gamma, spread by age": gl.gam(formula, people, family="gamma", link="log", dispersion="~ s(age)"),
}


def score(fit):
    limits = fit.predict_quantiles(people, [0.03, 0.97])
    below, above = people["hormone"] < limits[0.03], people["hormone"] > limits[0.97]
    return {"AIC": fit.aic, "% below": 100 * below.mean(), "% above": 100 * above.mean()}


print(pd.DataFrame({name: score(fit) for name, fit in fits.items()}).T.round(1))

# %% [markdown]
# The symmetric distributions leave too few people below and too many above. Both gamma fits look right over all ages
# together, but the AIC much prefers the one whose spread changes.
#
# The best of five models may still be wrong, so we check it. Its quantile residuals are standard normal if the
# distribution is right, and in the first panel they keep to the line.

# %%
best = fits["gamma, spread by age"]
best.check().savefig("figures/centiles-check.png")

# %% [markdown]
# ## The reference range
#
# The dashed lines are the true centiles.

# %%
figure = best.plot_centiles("age", [0.03, 0.5, 0.97])
grid = np.linspace(0, 30, 200)
figure.axes[0].plot(grid, true_distribution(grid[:, None]).ppf([0.03, 0.5, 0.97]), "k--", linewidth=0.8)
figure.savefig("figures/centiles-gamma.png")

ages = pd.DataFrame({"age": [2, 8, 14, 25]}, index=[2, 8, 14, 25])
print(best.predict_quantiles(ages, [0.03, 0.5, 0.97]).rename_axis("age").round())

# %% [markdown]
# Where no family fits, [quantile regression](../survival-and-quantiles.md) estimates each centile by itself. It assumes
# less, and needs more data in the tails.
