# %% [markdown]
# # Grouped and correlated rows: growth curves and a seasonal series
#
# Rows from one child, or from successive days, are more alike than independent rows would be. A model that ignores
# this reports errors that are too small. Here it is modelled, first with random effects and then with AR(1) errors.
#
# ## Growth
#
# The heights are simulated, so the truth is known. Sixty children are measured at uneven ages from 2 to 12. All follow
# one curve, about which each has a level (sd 4 cm at age 7) and a rate (sd 0.6 cm a year) that are correlated at 0.5.
# A supplement adds 0.5 cm a year in half of them, and a measurement has an error of 1 cm.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
rng = np.random.default_rng(1)
child, years = rng.integers(60, size=480), rng.uniform(-5, 5, 480)  # years from age 7
level, rate = rng.multivariate_normal([0, 0], [[16, 1.2], [1.2, 0.36]], 60, method="cholesky").T
is_treated = child % 2
height = 122 + 6 * years - 0.15 * years**2 + level[child] + (rate[child] + 0.5 * is_treated) * years
growth = pd.DataFrame({"child": child, "years": years, "treated": is_treated, "height": rng.normal(height, 1)})

# %% [markdown]
# `(years | child)` gives each child a level and a rate, and `s(years)` is the common curve.

# %%
fit = gl.gam("height ~ s(years) + treated + treated:years + (years | child)", growth)
print(fit.summary())

# %% [markdown]
# The supplement's effect rests on 60 children and not on 480 rows, as its degrees of freedom show. The intervals of the
# variance components hold the truth. A likelihood ratio asks whether the children's rates differ at all.

# %%
levels_only = fit.update(". ~ . - (years | child) + (1 | child)")
print(gl.anova(levels_only, fit))
fit.plot(["s(years)", "(years | child)"]).savefig("figures/growth-effects.png")

# %% [markdown]
# A child who has been measured can be predicted closely. For a child who has not, `random=False` gives the population's
# curve, and its prediction interval includes the differences between children.

# %%
ages = pd.DataFrame({"years": np.linspace(-5, 5, 50), "treated": 0, "child": 0})
figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for label, random in {"a new child": False, "child 0": True}.items():
    band = fit.predict_interval(ages, kind="prediction", random=random)
    ax.fill_between(ages["years"] + 7, band["lower"], band["upper"], alpha=0.3, label=label)
own = growth[growth["child"] == 0]
ax.plot(own["years"] + 7, own["height"], "k.")
ax.set(xlabel="age", ylabel="height (cm)")
ax.legend(frameon=False)
figure.savefig("figures/growth-predictions.png")

# %% [markdown]
# ## A seasonal series
#
# These are the real daily totals of a year of bicycle rentals. With independent errors, the season and the weather
# leave residuals that are correlated from one day to the next. `check()` shows this in its last panel.

# %%
bikes = gl.load_dataset("Bikeshare")
daily = bikes.groupby("day", as_index=False).agg(rentals=("bikers", "sum"), temp=("temp", "mean"), hum=("hum", "mean"))
daily = daily.round(6)  # so that equal means tie exactly
formula = "sqrt(rentals) ~ s(day, k=10) + s(temp, k=6) + hum"
independent = gl.gam(formula, daily)
correlated = gl.gam(formula, daily, correlation=gl.AR1("day"))
print(f"rho = {correlated.rho:.2f}")
print(gl.anova(independent, correlated))
correlated.check().savefig("figures/growth-check.png")

# %% [markdown]
# The fitted season is much the same, but its band is wider, as neighbouring days partly repeat each other.

# %%
for name, each in {"independent": independent, "AR(1)": correlated}.items():
    print(f"{name}: the season's standard error is {each.partial('day')['se'].mean():.2f} on average")
