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
# sin θ = λ √(h² + k² + l²) / 2a. A copper tube emits two wavelengths, so each line is a doublet.
# The instrument shifts every line by a zero error, and widens the lines as tan θ grows.
#
# `gl.profile` has unit area and broadcasts, so the whole reflection list is one matrix product.

# %%
WAVELENGTHS, SHARES = np.array([1.540593, 1.544427]), np.array([2 / 3, 1 / 3])
SQUARES = np.array([1, 2, 3, 4, 5, 6, 8, 9, 10, 11])  # h² + k² + l²
STRENGTHS = np.array([0.55, 1.0, 0.45, 0.25, 0.55, 0.3, 0.1, 0.3, 0.2, 0.13])


def lines(angle, a, zero, w0, w1, eta):
    theta = np.arcsin(np.outer(np.sqrt(SQUARES), WAVELENGTHS).ravel() / (2 * a))
    centers, widths = np.degrees(2 * theta) + zero, w0 + w1 * np.tan(theta)
    return gl.profile(angle[:, None], centers, widths, "pseudo_voigt", eta=eta) @ np.outer(STRENGTHS, SHARES).ravel()


crystal = {"a": 4.1568, "zero": 0.03, "w0": 0.1, "w1": 0.08, "eta": 0.4}
angle = np.arange(18, 80, 0.02)
scan = pd.DataFrame({"angle": angle, "counts": rng.poisson(900 * lines(angle, **crystal) + 60 + 2500 / angle)})

# %% [markdown]
# ### Peak by peak
#
# Without a model of the crystal, fit one stretch at a time. `peaks()` needs only rough centres, and the other terms
# are the background. The two halves of a doublet have one width and one shape, which `shared=` says.
#
# A count's variance is its mean. Weights of 1 / counts would favour the counts that fell low by chance, so take the
# weights from a first fit.

# %%
stretch = scan[scan["angle"].between(66, 69)]
formula = "counts ~ peaks(angle, [67.5, 67.8], 'pseudo_voigt', shared=['fwhm', 'eta']) + angle"
doublet = gl.fit_peaks(formula, stretch, weights=1 / gl.fit_peaks(formula, stretch).fittedvalues)
print(doublet.summary())
doublet.plot().savefig("figures/spectra-doublet.png")

centre, areas = doublet.peaks["center"][0], doublet.peaks["area"]
slopes, both = np.array([1, -areas[0] / areas[1]]) / areas[1], ["area[0]", "area[1]"]
ratio_se = np.sqrt(slopes @ doublet.cov_params().loc[both, both] @ slopes)
print(f"\nRatio of the areas: {areas[0] / areas[1]:.2f} ± {ratio_se:.2f} (truth 2)")
print(f"a from this line alone: {WAVELENGTHS[0] * 3 / (2 * np.sin(np.radians(centre / 2))):.4f} (truth 4.1568)\n")

# %% [markdown]
# The line's place is known to a thousandth of a degree, yet `a` is off: one line cannot tell the lattice constant
# from the zero error.
#
# ### The whole pattern
#
# All the lines together can. In `nls` the right side is plain arithmetic, and may call our own function. The lines
# must start within about a width of their places, and the single line has given us that.

# %%
formula = "counts ~ scale * lines(angle, a, zero, w0, w1, eta) + b0 + b1 / angle"
start = {"scale": 500, "a": 4.155, "zero": 0, "w0": 0.15, "w1": 0, "eta": 0.5, "b0": 50, "b1": 0}
first = gl.nls(formula, scan, start=start, bounds={"eta": (0, 1)})
whole = first.update(". ~ .", scan, weights=1 / first.fittedvalues, start=first.params)
compare(whole, crystal | {"scale": 900, "b0": 60, "b1": 2500})
print(f"Reduced chi-squared: {whole.dispersion:.3f}\n")
whole.plot().savefig("figures/spectra-pattern.png")

# %% [markdown]
# Is the zero error real? Fix it at 0, and compare the two fits.

# %%
print(gl.anova(whole.update(". ~ scale * lines(angle, a, 0, w0, w1, eta) + b0 + b1 / angle"), whole), end="\n\n")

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
# ### Suppressing the water line
#
# The water line is broad and the others are narrow, so they lie at different scales. An infinite threshold removes
# every detail up to `level`, and leaves what is broader: the water. The narrow lines leak into that estimate, so
# clip the spectrum to just above it and repeat; then subtract. A trace of the water stays, and each multiplet
# loses a little of its base, so measure the lines over a background of their own.

# %%
broad = clipped = clean.fittedvalues
for _ in range(30):
    broad = gl.wavelet_smooth("y ~ ppm", {"ppm": ppm, "y": clipped}, level=7, threshold=np.inf).fittedvalues
    clipped = np.minimum(clean.fittedvalues, broad + clean.noise / 2)
suppressed = clean.fittedvalues - broad

found = gl.fit_peaks(
    "signal - broad ~ peaks(ppm, [5.21, 5.29], 'lorentzian') + poly(ppm, 2)",
    nmr.assign(broad=broad).query("5 < ppm < 5.5"),
)
print("The doublet (truth: centres 5.2 and 5.3, fwhm 0.025, areas 0.5)")
print(found.peaks[["center", "fwhm", "fwhm_se", "area", "area_se"]].round(4), end="\n\n")

figure, (top, bottom) = plt.subplots(2, figsize=(8, 5.5), sharex=True, layout="constrained")
top.plot(ppm, nmr["signal"], color="0.4", linewidth=0.6)
bottom.plot(ppm, solute, color="0.75", linewidth=2.5, label="the solute alone")
bottom.plot(ppm, suppressed, linewidth=0.9, label="denoised, less the water")
top.set(ylabel="measured")
bottom.set(xlabel="chemical shift (ppm)", ylabel="recovered", xlim=(8, 0))
bottom.legend(frameon=False)
figure.savefig("figures/spectra-nmr.png")

# %% [markdown]
# The centres are right. The line nearer the water comes out too wide and too large, by more than its standard errors,
# which take the subtracted water as exact.
#
# ## EXAFS
#
# Above an absorption edge, the photoelectron scatters from the neighbouring atoms, and the absorption ripples:
# μ = μ₀ (1 + χ). One shell of atoms at a distance `R` gives
#
# > χ(k) = A / (k R²) · exp(−2σ²k²) · sin(2kR + φ(k)), with k = √(0.2625 (E − E₀))
#
# in ångströms and electronvolts. The phase φ comes from theory or from a standard; here it is 0.8 − 0.6 k.

# %%
EDGE = 8979
shell = {"R": 2.55, "sigma2": 0.005, "A": 2.0}


def ripple(k, R, sigma2, A):
    return A / (k * R**2) * np.exp(-2 * sigma2 * k**2) * np.sin(2 * k * R + 0.8 - 0.6 * k)


k = np.arange(2, 16, 0.05)
energy = EDGE + k**2 / 0.2625
atom = 1.1 - 2e-4 * (energy - EDGE) + 0.08 * np.exp(-(energy - EDGE) / 150)
xas = pd.DataFrame({"energy": energy, "mu": atom * (1 + ripple(k, **shell)) + rng.normal(0, 3e-4, len(k))})
xas["k"] = np.sqrt(0.2625 * (xas["energy"] - EDGE))

# %% [markdown]
# ### The background, and k² weighting
#
# μ₀ is a spline too stiff to follow the ripple: its knots lie 2.8 Å⁻¹ apart, and the ripple repeats every 1.4.
# Weights keep the large ripples near the edge from pulling on it. Multiplying χ by k² then evens out its decay.

# %%
background = gl.lm("mu ~ bs(k, df=7)", xas, weights=xas["k"] ** 4)
xas["chi"] = xas["mu"] / background.fittedvalues - 1
window = xas.query("3.5 < k < 15")

# %% [markdown]
# ### The distance
#
# A shell at `r` has the period π / r in `k`. One `fourier` term for each `r` gives the radial spectrum, and needs
# no even grid. Its peak falls 0.3 Å short of the bond, because of the phase. That is a start for `nls`, which has the
# phase in its formula. The noise in k²χ grows as k², and the weights say so.

# %%
radii = np.arange(1, 4, 0.02)
amplitudes = [np.hypot(*gl.lm("k^2 * chi ~ 0 + fourier(k, pi / r)", window).params) for r in radii]
apparent = radii[np.argmax(amplitudes)]
print(f"The radial spectrum peaks at {apparent:.2f}")

start = {"R": apparent + 0.3, "sigma2": 0.003, "A": 1}
bond = gl.nls("k^2 * chi ~ k^2 * ripple(k, R, sigma2, A)", window, start=start, weights=window["k"] ** -4)
compare(bond, shell)

# %% [markdown]
# The background spline took a little of the ripple, and that misfit is most of the residuals. Dividing out the fitted
# shell and fitting the background again gives it back: the standard errors fall to a quarter, and `R` meets the truth.

# %%
for _ in range(3):
    xas["shell"] = ripple(xas["k"], **bond.params)
    background = gl.lm("mu / (1 + shell) ~ bs(k, df=7)", xas)
    xas["chi"] = xas["mu"] / background.fittedvalues - 1
    window = xas.query("3.5 < k < 15")
    bond = bond.update(". ~ .", window, weights=window["k"] ** -4)
compare(bond, shell)

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
left.plot(xas["energy"], xas["mu"], color="0.4", linewidth=1, label="measured")
left.plot(xas["energy"], background.fittedvalues, label="background")
left.set(xlabel="energy (eV)", ylabel="absorption")
left.legend(frameon=False)
bond.plot(ax=middle)
right.plot(radii, amplitudes)
right.axvline(shell["R"], color="0.4", linestyle="--", label="the bond")
right.set(xlabel="r (Å)", ylabel="amplitude")
right.legend(frameon=False)
figure.savefig("figures/spectra-exafs.png")
