# %% [markdown]
# # Spectra
#
# Three kinds of measurement, each simulated from a stated truth that the fits then recover: a powder diffraction
# pattern, an NMR spectrum and an X-ray absorption spectrum.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import gamlite as gl

Path("figures").mkdir(exist_ok=True)
rng = np.random.default_rng(1)


def compare(fit, truth):
    """The estimates beside the values that made the data."""
    table = pd.DataFrame({"truth": truth, "estimate": fit.params, "se": fit.bse}).loc[list(truth)]
    print(table.to_string(float_format="{:.7g}".format), end="\n\n")


# %% [markdown]
# ## A powder pattern
#
# A cubic crystal with lattice constant `a` reflects X-rays of wavelength λ at the angles where
# sin θ = λ √(h² + k² + l²) / 2a. A copper tube emits two wavelengths, so each line is a doublet. The instrument
# shifts the pattern by a zero error, and convolves it with a tail towards low angles.

# %%
WAVELENGTHS, SHARES = np.array([1.540593, 1.544427]), np.array([2 / 3, 1 / 3])
SQUARES = np.array([1, 2, 3, 4, 5, 6, 8, 9, 10, 11])  # h² + k² + l²
STEP = 0.02


def pattern(angle, area, a, zero, width, tail):
    centers = 2 * np.degrees(np.arcsin(np.outer(np.sqrt(SQUARES), WAVELENGTHS).ravel() / (2 * a))) + zero
    lines = gl.profile(angle[:, None], centers, width, "pseudo_voigt") @ np.outer(area, SHARES).ravel()
    kernel = np.exp(-np.arange(40) * STEP / tail)
    return np.convolve(lines[::-1], kernel / kernel.sum())[: len(angle)][::-1]


crystal = {"a": 4.1568, "zero": 0.03, "width": 0.12, "tail": 0.03}
areas = [500, 900, 400, 220, 500, 270, 90, 270, 180, 120]
angle = np.arange(18, 80, STEP)
glass = 60 + 2500 / angle + 70 * np.exp(-(((angle - 30) / 8) ** 2))
scan = pd.DataFrame({"angle": angle, "counts": rng.poisson(pattern(angle, areas, **crystal) + glass)})

# %% [markdown]
# ### One doublet
#
# `peaks(angle, 2)` finds two lines. `shared=` gives them one width and shape, and `ties` says what the two
# wavelengths imply. `family="poisson"` is for counts, whose variance is their mean.

# %%
doublet = gl.fit_peaks(
    "counts ~ peaks(angle, 2, 'pseudo_voigt', shared=['fwhm', 'eta']) + angle",
    scan[scan["angle"].between(66, 69)],
    ties={"center[1]": "360 / pi * asin(1.002489 * sin(center[0] * pi / 360))", "area[1]": "area[0] / 2"},
    family="poisson",
)
print(doublet.summary())
doublet.plot().savefig("figures/spectra-doublet.png")

# %% [markdown]
# ### The whole pattern
#
# One line cannot tell the lattice constant from the zero error, but all the lines together can. `area` is a vector
# with an entry for each reflection. The convolution looks across rows, so it needs `whole_columns=True`, and the
# spline background needs no starting values. The lines must start within about a width of their places.

# %%
whole = gl.nls(
    "counts ~ pattern(angle, area, a, zero, width, tail)",
    scan,
    start={"area": [300] * 10, "a": 4.155, "zero": 0, "width": 0.15, "tail": 0.05},
    background="~ bs(angle, df=12)",
    family="poisson",
    whole_columns=True,
)
print()
compare(whole, crystal | {"area[0]": 500, "area[9]": 120})
whole.plot().savefig("figures/spectra-pattern.png")

# %% [markdown]
# ## An NMR spectrum
#
# A triplet, a quartet and a doublet, which sits on the flank of a water line twenty times as tall.
#
# ### Denoising
#
# A spline has one smoothness everywhere, so it must choose between blunting the lines and following the noise between
# them. Wavelets gather each line into a few large coefficients and spread the noise thinly over all, so a threshold
# separates the two.

# %%
ppm = np.linspace(0, 8, 4096)
CENTERS = np.array([1.12, 1.2, 1.28, 3.53, 3.61, 3.69, 3.77, 5.2, 5.3])
AREAS = np.array([0.75, 1.5, 0.75, 0.25, 0.75, 0.75, 0.25, 0.5, 0.5])
solute = gl.profile(ppm[:, None], CENTERS, 0.025, "lorentzian") @ AREAS
water = 1300 * gl.profile(ppm, 4.7, 1.1, "lorentzian")
nmr = pd.DataFrame({"ppm": ppm, "signal": solute + water + rng.normal(0, 1, len(ppm))})

clean = gl.wavelet_smooth("signal ~ ppm", nmr)
print(clean.summary())
print(f"\nRMS error: 1 before, {np.std(clean.fittedvalues - solute - water):.2f} after\n")

# %% [markdown]
# ### Measuring the lines
#
# Fit the measured spectrum, and not the denoised one, whose errors are no longer independent. All ten lines are found
# from their number alone. The water is peak 7, and its uncertainty goes into the doublet's standard errors.

# %%
lines = gl.fit_peaks("signal ~ peaks(ppm, 10, 'lorentzian')", nmr)
print(lines.peaks[["center", "fwhm", "area", "area_se"]].assign(truth=np.insert(AREAS, 7, 1300)).round(3), end="\n\n")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 5.5), sharex=True, layout="constrained")
top.plot(ppm, nmr["signal"], color="0.4", linewidth=0.6)
bottom.plot(ppm, nmr["signal"] - water, color="0.75", linewidth=0.6, label="measured")
bottom.plot(ppm, clean.fittedvalues - water, linewidth=0.9, label="denoised")
top.set(ylabel="signal")
bottom.set(xlabel="chemical shift (ppm)", ylabel="less the true water line", xlim=(8, 0))
bottom.legend(frameon=False)
figure.savefig("figures/spectra-nmr.png")

# %% [markdown]
# ## EXAFS
#
# Above an absorption edge, the photoelectron scatters from the neighbouring atoms, and the absorption ripples with its
# wavenumber k. A shell of atoms at a distance `R` gives
#
# > k²χ(k) = A k / R² · exp(−2σ²k²) · sin(2kR + φ(k))
#
# in ångströms. The phase φ comes from theory or from a standard; here it is 0.8 − 0.6 k. The sample has two shells,
# and we want the first without a model of the second.

# %%
shell = {"R": 2.55, "sigma2": 0.005, "A": 2.0}


def ripple(k, R, sigma2, A):
    return A * k / R**2 * np.exp(-2 * sigma2 * k**2) * np.sin(2 * k * R + 0.8 - 0.6 * k)


k = np.arange(3, 15, 0.05)
measured = ripple(k, **shell) + ripple(k, 4.2, 0.008, 3) + rng.normal(0, 0.05, len(k))

# %% [markdown]
# A Fourier transform puts each shell at its own distance, so the fit is made there, in R space. Each row is the real or
# the imaginary part at one `r`. It holds two lists, the wavenumbers and the transform's kernel, so `total` transforms
# the model just as the data were. Points closer than π over the range of k would only repeat each other.

# %%
window = np.sin(np.pi * (k - 3) / 12)


def transformed(r):
    kernel = np.vstack([part(2 * np.outer(r, k)) * window * 0.05 for part in (np.cos, np.sin)])
    return {"signal": kernel @ measured, "kernel": kernel, "k": np.tile(k, (len(kernel), 1))}


start = {"R": 2.5, "sigma2": 0.003, "A": 1}
bond = gl.nls(
    "signal ~ total(kernel * ripple(k, R, sigma2, A))", transformed(np.arange(1.4, 3, np.pi / 12)), start=start
)
compare(bond, shell)

r = np.linspace(0, 6, 300)
fine = transformed(r)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(k, measured, color="0.5", linewidth=1)
left.plot(k, ripple(k, **bond.params))
left.set(xlabel="k (1/Å)", ylabel="k²χ")
right.plot(r, np.hypot(*fine["signal"].reshape(2, -1)), color="0.5", label="measured")
right.plot(r, np.hypot(*bond.predict(fine).to_numpy().reshape(2, -1)), label="first shell")
right.axvspan(1.4, 3, color="0.93", zorder=0, label="fitted range")
right.set(xlabel="r (Å)", ylabel="amplitude")
right.legend(frameon=False)
figure.savefig("figures/spectra-exafs.png")

# %% [markdown]
# The peak falls 0.3 Å short of the bond because of the phase, which the fit allows for. The window correlates
# neighbouring points, so the standard errors are somewhat too small.
