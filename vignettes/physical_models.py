# %% [markdown]
# # Physical models
#
# A rate law, a cluster expansion and a pair potential. Each is simulated from a stated truth, and then recovered.

# %%
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
rng = np.random.default_rng(2)

# %% [markdown]
# ## An Arrhenius law
#
# A rate constant grows with temperature as k = A exp(−E / RT). Here E is 75 kJ/mol, ln A is 23, and each rate is
# measured to 5%.
#
# ### By linearisation
#
# ln k is a straight line in 1 / T. Errors that are a share of the rate become even on the log scale, so this is
# the right fit for them.

# %%
R = 8.314462e-3  # kJ / (mol K)
T = np.linspace(300, 380, 25)
true_rate = np.exp(23 - 75 / (R * T))
rates = pd.DataFrame({"T": T, "k": true_rate * rng.normal(1, 0.05, len(T))})

line = gl.lm("log(k) ~ I(-1 / (R * T))", rates)
print(line.summary(), end="\n\n")

# %% [markdown]
# ### By `nls`
#
# The line gives the starting values. Without weights, `nls` takes every rate to have the same error, so the few
# fastest decide the fit and its standard errors mislead. With weights of 1 / k² it agrees with the line.

# %%
start = dict(zip(["lnA", "E"], line.params, strict=True))
plain = gl.nls("k ~ exp(lnA - E / (R * T))", rates, start=start)
weighted = plain.update(". ~ .", rates, weights=np.exp(line.fittedvalues) ** -2)
fits = {"line": line, "nls": plain, "weighted nls": weighted}
print("Activation energy (truth 75)")
print(pd.DataFrame({name: {"E": fit.params.iloc[1], "se": fit.bse.iloc[1]} for name, fit in fits.items()}).T.round(2))

# %% [markdown]
# Where the errors are even on the rate's own scale, as with a detector's noise, it is the other way round: the logs of
# the slow rates are wild, or do not exist, and plain `nls` is right. Its intervals come from the delta method.

# %%
noisy = rates.assign(k=true_rate + rng.normal(0, 0.005, len(T)))
direct = plain.update(". ~ .", noisy)
print(f"\nWith even errors: {(noisy['k'] <= 0).sum()} rates have no log, and nls gives")
print(direct.conf_int().round(2))
print(f"The rate at 390 K (truth {np.exp(23 - 75 / (R * 390)):.3f}):")
print(direct.predict_interval({"T": [390]}).round(3), end="\n\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.semilogy(1000 / T, rates["k"], "o", color="0.45", markersize=4)
left.semilogy(1000 / T, np.exp(line.fittedvalues))
left.set(xlabel="1000 / T", ylabel="k", title="Errors of 5%: a line")
direct.plot(ax=right)
right.set(title="Even errors: nls")
figure.savefig("figures/physical_models-arrhenius.png")

# %% [markdown]
# ## A sparse cluster expansion
#
# The sites of an alloy hold one of two elements, σ = ±1. Its energy is a sum over clusters of sites: an
# interaction J, times the mean product of σ over all the cluster's translations. On a ring of 48 sites there
# are 176 clusters of up to four sites that span at most ten steps. Only six of them matter.
#
# Each structure's energy is a costly calculation, and we have 70: fewer than there are clusters.

# %%
clusters = [(0, *others) for size in range(4) for others in combinations(range(1, 11), size)]
names = ["J" + "_".join(map(str, cluster)) for cluster in clusters]
interactions = pd.Series({"J0": 20, "J0_1": 45, "J0_2": -25, "J0_4": 10, "J0_1_2": 15, "J0_1_3_4": -12})  # meV


def structures(count):
    spins = np.where(rng.uniform(size=(count, 48)) < rng.uniform(0.25, 0.75, (count, 1)), 1, -1)
    products = [np.prod([np.roll(spins, -step, axis=1) for step in cluster], axis=0) for cluster in clusters]
    table = pd.DataFrame(np.mean(products, axis=2).T, columns=names)
    return table.assign(energy=table[interactions.index] @ interactions + rng.normal(0, 0.2, count))


known, unseen = structures(70), structures(500)

# %% [markdown]
# Least squares has no single answer here. The lasso picks a sparse one, and cross-validation picks its penalty. It also
# shrinks what it keeps, so finish by least squares on the clusters that it found, with BIC to drop the hangers-on.

# %%
sparse = gl.lasso("energy ~ .", known).best("cv_1se")
chosen = [name for name in names if sparse.params[name] != 0]
final = gl.stepwise("energy ~ .", known[["energy", *chosen]], direction="backward", cv=None).best("bic")

table = pd.DataFrame({"truth": interactions, "lasso": sparse.params[chosen], "refitted": final.params}).fillna(0)
print(f"The lasso keeps {len(chosen)} of {len(names)} clusters. The largest:")
print(table.drop("Intercept").sort_values("lasso", key=abs, ascending=False).head(9).round(2))
for name, fit in {"lasso": sparse, "refitted": final}.items():
    print(f"RMS error on new structures, {name}: {np.std(fit.predict(unseen) - unseen['energy']):.2f} meV (noise 0.2)")

figure, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
ax.plot(
    [names.index(name) for name in interactions.index], interactions, "o", color="0.8", markersize=10, label="truth"
)
ax.plot(sparse.params[names].to_numpy(), ".", label="lasso")
ax.set(xlabel="cluster", ylabel="J (meV)")
ax.legend(frameon=False)
figure.savefig("figures/physical_models-clusters.png")

# %% [markdown]
# ## A pair potential from total energies
#
# A structure's energy is the sum of V(r) over its pairs of atoms, and only the total is known. Write V as a spline,
# V(r) = Σ cⱼ Bⱼ(r). Then the energy is linear in the cⱼ: a model whose columns are the
# basis, summed over each structure's pairs.
#
# The truth is a Morse potential, 0.35 eV deep at 2.6 Å. The structures are shaken cubes of eight atoms.

# %%
CUTOFF = 7.0


def morse(r):
    return 0.35 * (np.exp(-3.2 * (r - 2.6)) - 2 * np.exp(-1.6 * (r - 2.6)))


cube = np.array(np.meshgrid([0, 1], [0, 1], [0, 1])).reshape(3, 8).T
atoms = cube * rng.uniform(2.4, 3.4, (400, 1, 1)) + rng.uniform(-0.2, 0.2, (400, 8, 3))
first, second = np.triu_indices(8, 1)
distances = np.linalg.norm(atoms[:, first] - atoms[:, second], axis=2)
energies = morse(distances).sum(axis=1) + rng.normal(0, 0.01, len(atoms))

# %% [markdown]
# `gl.bs` gives the basis on any array. With fixed knots it is the same basis for every pair. Every structure has 28
# pairs, so a constant in V would be lost in the total: leaving out the last two B-splines pins V and its slope to
# zero at the cutoff.

# %%
KNOTS = [2.2, 2.4, 2.6, 2.9, 3.3, 3.8, 4.5, 5.5]


def basis(r):
    columns = gl.bs(r, knots=KNOTS, boundary_knots=[distances.min(), CUTOFF], intercept=True)[:, :-2]
    return pd.DataFrame(columns).add_prefix("B")


summed = basis(distances.ravel()).groupby(np.repeat(np.arange(len(atoms)), len(first))).sum()
potential = gl.lm("energy ~ 0 + .", summed.assign(energy=energies))

# %% [markdown]
# A structure of one pair has the basis itself as its row, so predicting it gives V(r), with a confidence band.

# %%
r = np.linspace(2.1, 6.5, 441)
curve = potential.predict_interval(basis(r))
print(f"\nResidual standard error: {np.sqrt(potential.dispersion):.4f} eV (noise 0.01)")
print(f"Minimum: {curve['fit'].min():.3f} eV at {r[curve['fit'].argmin()]:.2f} Å (truth -0.35 at 2.6)")
print(f"Largest error in V: {np.abs(curve['fit'] - morse(r)).max():.4f} eV")

figure, (top, bottom) = plt.subplots(2, figsize=(6.5, 5), sharex=True, height_ratios=(3, 1.2), layout="constrained")
top.plot(r, morse(r), color="0.75", linewidth=4, label="Morse potential")
top.plot(r, curve["fit"], label="spline, from total energies")
top.set(ylabel="V (eV)")
top.legend(frameon=False)
bottom.fill_between(r, 1000 * (curve["lower"] - morse(r)), 1000 * (curve["upper"] - morse(r)), alpha=0.3)
bottom.axhline(0, color="0.45", linewidth=0.8)
bottom.set(xlabel="r (Å)", ylabel="error (meV)")
figure.savefig("figures/physical_models-potential.png")
