# %% [markdown]
# # Physical models
#
# A rate law, a cluster expansion and two interatomic potentials, each recovered from data that a stated truth made.

# %%
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import pdist

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
rng = np.random.default_rng(2)

# %% [markdown]
# ## An Arrhenius law
#
# A rate constant grows with temperature as k = A exp(−E / RT). Here E is 75 kJ/mol, ln A is 23, and each rate is
# measured to 5%. Such errors are even on the log scale, where the law is a straight line in 1 / T.

# %%
R = 8.314462e-3  # kJ / (mol K)
T = np.linspace(300, 380, 25)
true_rate = np.exp(23 - 75 / (R * T))
line = gl.lm("log(k) ~ I(-1 / (R * T))", {"T": T, "k": true_rate * rng.normal(1, 0.05, len(T))})
print(line.conf_int().round(2), end="\n\n")

# %% [markdown]
# A detector's noise is even on the rate's own scale, and may leave a slow rate with no log. Then `nls` is right, and
# its profile intervals allow for the model's curvature.

# %%
noisy = {"T": T, "k": true_rate + rng.normal(0, 0.005, len(T))}
direct = gl.nls("k ~ exp(lnA - E / (R * T))", noisy, start={"lnA": 20, "E": 65})
print(direct.conf_int(method="profile").round(2), end="\n\n")
direct.plot().savefig("figures/physical_models-arrhenius.png")

# %% [markdown]
# ## A sparse cluster expansion
#
# The sites of an alloy hold one of two elements, σ = ±1. Its energy is a sum over clusters of sites: an
# interaction J, times the mean product of σ over all the cluster's translations. On a ring of 48 sites there
# are 176 clusters of up to four sites within ten steps. Only six matter, and we have just 70 structures.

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
# Least squares has no single answer here, so the lasso picks a sparse one. It shrinks what it keeps, so finish by least
# squares on those clusters, with BIC to drop the hangers-on.

# %%
sparse = gl.lasso("energy ~ .", known).best("cv_1se")
chosen = [name for name in names if sparse.params[name] != 0]
final = gl.stepwise("energy ~ .", known[["energy", *chosen]], direction="backward", cv=None).best("bic")

table = pd.DataFrame({"truth": interactions, "lasso": sparse.params[chosen], "refitted": final.params}).fillna(0)
print(table.drop("Intercept").sort_values("lasso", key=abs, ascending=False).head(9).round(2))
print(f"RMS error on new structures: {np.std(final.predict(unseen) - unseen['energy']):.2f} meV (noise 0.2)")

# %% [markdown]
# ## A pair potential from total energies
#
# A structure's energy is the sum of V(r) over its pairs of atoms, and only the total is known. With each structure's
# distances as a list in its row, `s(r)` is that sum, and V is a penalised spline.
#
# The truth, dotted below, is a Morse potential 0.35 eV deep at 2.6 Å. The structures are corners of a shaken cube.


# %%
def morse(r):
    return 0.35 * (np.exp(-3.2 * (r - 2.6)) - 2 * np.exp(-1.6 * (r - 2.6)))


def shaken():
    corners = rng.permutation(np.indices((2, 2, 2)).reshape(3, 8).T)[: rng.integers(3, 9)]
    return corners * rng.uniform(2.4, 3.1) + rng.uniform(-0.2, 0.2, corners.shape)


pairs = pd.DataFrame({"r": [pdist(shaken()) for _ in range(400)]})
pairs["energy"] = [morse(r).sum() + rng.normal(0, 0.01) for r in pairs["r"]]

potential = gl.gam("energy ~ s(r)", pairs)

curve = potential.partial("r")["fit"]
r = curve.index.to_numpy()
print(f"\nLargest error in V: {np.abs(curve - morse(r)).max():.3f} eV")
figure = potential.plot()
figure.axes[0].plot(r, morse(r), "k:")
figure.savefig("figures/physical_models-potential.png")

# %% [markdown]
# ## A spline MEAM potential
#
# In a metal, a bond is weaker where an atom has many. The modified embedded atom method (Lenosky and others 2000) gives
# each atom the energy ½ Σ φ(r) + U(n), at the density n = Σ ρ(r) + Σ f(r₁) f(r₂) g(cos θ). The last sum is over pairs
# of its bonds. The curves are splines, whose values at the knots are the parameters. Each row has a list of atoms, and
# each atom a list of its bonds or of their pairs.

# %%
rk, ck, nk = np.linspace(2, 6, 5), np.linspace(-0.3, 1, 4), np.linspace(0, 5, 4)
truth = {
    "phi": (rk, [0.4, -0.4, -0.15, -0.03, 0]),
    "rho": (rk, [1, 0.45, 0.15, 0.04, 0]),
    "f": (rk, [1, 0.6, 0.25, 0.08, 0]),
    "g": (ck, [0.35, -0.05, 0.05, 0.4]),
    "U": (nk, [0, -1.7, -2.3, -2.4]),
}
phi, rho, f, g, U = (CubicSpline(*points, bc_type="natural") for points in truth.values())


def describe(atoms):
    bonds = np.array([np.delete(atoms, i, axis=0) - atom for i, atom in enumerate(atoms)])
    r, (j, k) = np.linalg.norm(bonds, axis=2), np.triu_indices(len(atoms) - 1, 1)
    cosine = (bonds[:, j] * bonds[:, k]).sum(axis=2) / (r[:, j] * r[:, k])
    density = rho(r).sum(axis=1) + (f(r[:, j]) * f(r[:, k]) * g(cosine)).sum(axis=1)
    energy = phi(r).sum() / 2 + U(density).sum() + rng.normal(0, 0.002)
    return {"energy": energy, "r": list(r), "r1": list(r[:, j]), "r2": list(r[:, k]), "cosine": list(cosine)}


fitted, new = (pd.DataFrame([describe(shaken()) for _ in range(count)]) for count in (800, 200))

# %% [markdown]
# `total` sums the innermost lists: first over an atom's bonds, and then over the atoms. Only products of `f` and `g`
# matter, and `U` can undo a change in the scale of the density, so one value each of `f` and `rho` is fixed.

# %%
density = "total(spline(r, rk, rho)) + total(spline(r1, rk, f) * spline(r2, rk, f) * spline(cosine, ck, g))"
falling = np.linspace(1, 0, 5) ** 2
start = {"phi": np.zeros(5), "rho": falling, "f": falling, "g": np.full(4, 0.1), "U": -np.sqrt(nk)}
formula = f"energy ~ total(total(spline(r, rk, phi)) / 2 + spline({density}, nk, U))"
meam = gl.nls(formula, fitted, start=start, fixed=["rho[0]", "f[0]"])
print(f"RMS error on new structures: {np.std(meam.predict(new) - new['energy']):.4f} eV (noise 0.002)")

figure, axes = plt.subplots(1, 5, figsize=(12, 2.7), layout="constrained")
for ax, (name, (knots, values)), along in zip(axes, truth.items(), ["r (Å)"] * 3 + ["cos θ", "density"], strict=True):
    found = [meam.params.get(f"{name}[{i}]", start[name][i]) for i in range(len(knots))]
    x = np.linspace(knots[0], knots[-1])
    ax.plot(x, CubicSpline(knots, values, bc_type="natural")(x), color="0.75", linewidth=4, label="truth")
    ax.plot(x, CubicSpline(knots, found, bc_type="natural")(x), label="fit")
    ax.set(title=name, xlabel=along)
axes[0].legend(frameon=False)
figure.savefig("figures/physical_models-meam.png")
