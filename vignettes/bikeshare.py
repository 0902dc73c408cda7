# %% [markdown]
# # Counts through the day: Bikeshare
#
# Each row is one hour of 2011 in Washington's bike sharing scheme, and `bikers` is the number of rides that began
# in it. We build a model a step at a time: a cyclic curve, a curve for each kind of day, a surface, and a family
# that suits the counts.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)

bikes = gl.load_dataset("Bikeshare")
bikes = bikes.assign(
    hour=bikes["hr"].astype(int),
    days=np.where(bikes["workingday"] == 1, "working", "free"),
    wet=bikes["weathersit"].astype(str).str.contains("rain"),
)

# %% [markdown]
# ## A curve that joins up at midnight
#
# `period=24` makes the spline cyclic: hour 24 is hour 0, with the same height, slope and curvature. Poisson is
# the first family to try for counts. Its log link makes the terms multiply.

# %%
poisson = gl.gam("bikers ~ s(hour, period=24, k=24) + s(temp, k=10) + wet", bikes, family="poisson")
print(f"Pearson's statistic per degree of freedom: {(poisson.residuals('pearson') ** 2).sum() / poisson.df_resid:.1f}")

# %% [markdown]
# That ratio would be near 1 if the counts were Poisson. They vary far more, so this fit's intervals are much too
# narrow, and its curves chase noise. The negative binomial has variance μ + μ²/θ, and θ is estimated.

# %%
one_curve = gl.gam("bikers ~ s(hour, period=24, k=24) + s(temp, k=10) + wet", bikes, family="negative_binomial")
print(f"theta: {one_curve.family.theta:.2f}")

# %% [markdown]
# ## A curve for each kind of day, and a surface for the weather
#
# `by=days` gives working days and free days their own curves. Each is centred, so `days` itself stays in the
# formula to carry their levels. `te(temp, hum)` is a surface with its own smoothness in each direction, and
# `s(day)` follows the scheme through the year.

# %%
daily = "bikers ~ days + s(hour, period=24, k=24, by=days) + wet"
by_day = gl.gam(f"{daily} + s(temp, k=10)", bikes, family="negative_binomial")
full = gl.gam(f"{daily} + te(temp, hum) + s(day, k=20)", bikes, family="negative_binomial")
print(full.summary())
fits = {"Poisson": poisson, "negative binomial": one_curve, "by kind of day": by_day, "weather and season": full}
print(pd.DataFrame({name: {"edf": fit.edf.sum(), "AIC": fit.aic} for name, fit in fits.items()}).T.round(1))

full.plot(["hour", "te(temp, hum)", "day", "wet"]).savefig("figures/bikeshare-terms.png", dpi=120)

# %% [markdown]
# Working days have two rush hours, and free days one long afternoon. People ride most when it is warm and dry.
#
# ## When do the two kinds of day differ?
#
# Two bands that overlap do not answer that, but the band of their difference does. A simultaneous band holds
# for all hours at once, so we may read off where it leaves zero. On the log scale a difference is a ratio.

# %%
ratio = np.exp(full.difference("hour", "working", "free", simultaneous=True)[["fit", "lower", "upper"]])
print(f"The ratio peaks at {ratio['fit'].max():.1f}, at hour {ratio['fit'].idxmax():.1f}.")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.fill_between(ratio.index, ratio["lower"], ratio["upper"], alpha=0.25, linewidth=0)
ax.plot(ratio["fit"])
ax.axhline(1, color="0.6", linewidth=0.8)
ax.set(xlabel="hour", ylabel="rides on a working day / on a free day", yscale="log")
ax.set_yticks([0.2, 0.5, 1, 2, 5, 10], ["0.2", "0.5", "1", "2", "5", "10"])
figure.savefig("figures/bikeshare-difference.png", dpi=120)

# %% [markdown]
# ## What should we expect tomorrow?
#
# A confidence interval bounds the mean count. A prediction interval bounds the count itself, and is much wider.

# %%
morning = pd.DataFrame({"hour": [7, 8, 9], "days": "working", "temp": 0.6, "hum": 0.5, "day": 180, "wet": False})
print(full.predict_interval(morning).round(1))
print(full.predict_interval(morning, kind="prediction").round(1))

# %% [markdown]
# ## Diagnostics
#
# `check()` shows quantile residuals, which are standard normal if the family is right, even for counts.
# `concurvity()` says how much of each term the others could stand in for, from 0 to 1.

# %%
full.check().savefig("figures/bikeshare-check.png", dpi=120)
print(full.concurvity().round(2))
print(f"Correlation of successive residuals: {full.residuals().autocorr():.2f}")

# %% [markdown]
# Three cautions follow.
#
# - Both tails are too long: some hours are far quieter, or busier, than the model allows.
# - Temperature follows the season, so the surface and `s(day)` share much of their shape. Read them together.
# - Successive hours are correlated, as a storm or a festival lasts longer than an hour. The model assumes
#   independent rows, so its bands are too narrow. The pattern that `check()` finds in `day` is this too: a larger
#   `k` would fit single days, and not the season.
