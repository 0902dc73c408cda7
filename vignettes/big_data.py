# %% [markdown]
# # More rows than memory
#
# All that a fit needs from its rows is sums, such as X'WX, and sums can be taken a piece at a time. So a fit to a
# folder of Parquet files holds only a few pieces at once, however many there are. Here the folder is small enough to
# check the answer in memory. This needs the extras `parquet` and `dask`.

# %%
import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name, "flights")
folder.mkdir()

# %% [markdown]
# ## Simulated flights, a file for each month
#
# No file is like the whole: each holds its own days, and one carrier starts flying only in November.

# %%
rng, n = np.random.default_rng(0), 40_000
for month in range(12):
    day, hour = 365 * (month + rng.uniform(size=n)) / 12, rng.uniform(5, 23, n)
    carrier = rng.choice(["Alpine", "Boreal", "Coastal"][: 3 if month >= 10 else 2], n)
    risk = -2 + np.exp(-(((hour - 18) / 3) ** 2)) + 0.4 * np.cos(4 * np.pi * day / 365) + 0.5 * (carrier == "Coastal")
    flights = pd.DataFrame({"late": rng.logistic(size=n) < risk, "day": day, "hour": hour, "carrier": carrier})
    flights.to_parquet(folder / f"month{month}.parquet")

# %% [markdown]
# ## Pass the path in place of a frame
#
# Knots and levels are learned from all the files. The fit is an ordinary one, with its summary, plots and tests.

# %%
formula = "late ~ s(hour) + s(day, period=365) + carrier"
fit = gl.gam(formula, folder, family="binomial")
print(fit.summary())
fit.plot().savefig("figures/big_data-terms.png")
print(gl.anova(fit.update(". ~ . - carrier"), fit))

# %% [markdown]
# ## The same answer as in memory
#
# Beyond 65,536 distinct values, a smooth's knots are placed on a sample of them, so the two bases are not quite the
# same. The fits differ by a small part of a standard error.

# %%
everything = pd.read_parquet(folder)
some = everything.sample(1000, random_state=0)
bands = gl.gam(formula, everything, family="binomial").predict_interval(some)
print(f"Largest difference: {((fit.predict(some) - bands['fit']).abs() / bands['se']).max():.2f} standard errors")

# %% [markdown]
# ## Dask
#
# A Dask frame can be filtered or joined first, and is computed wherever Dask computes: on threads here, or on a
# cluster once there is a `distributed.Client`. Its predictions are lazy, so they too need not fit in memory.

# %%
frame = dd.read_parquet(folder)
evening = gl.glm("late ~ carrier", frame[frame.hour > 17], family="binomial")
print(evening.params)

scored = frame.assign(risk=fit.predict(frame))
print(scored.groupby("carrier")[["late", "risk"]].mean().compute())
scratch.cleanup()
