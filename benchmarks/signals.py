"""Time `fit_peaks` beside lmfit, and `wavelet_smooth` beside the bare PyWavelets calls.

    python benchmarks/signals.py [--repeats 3]

Each time is the best of the repeats, after one run that is not timed. lmfit's row is left out if it is not installed.
"""

import argparse
import importlib.util
import time

import numpy as np
import pandas as pd
import pywt

import gamlite as gl

PEAKS, POINTS = 20, 10_000
SAMPLES, WAVELET, LEVEL = 2**20, "sym8", 9


def pattern():
    """Pseudo-Voigt peaks about two widths apart on a sloping background, and rough starting values."""
    rng = np.random.default_rng(0)
    x = np.linspace(0, 100, POINTS)
    centers = np.linspace(8, 92, PEAKS) + rng.uniform(-0.8, 0.8, PEAKS)
    widths, areas, etas = rng.uniform(1.5, 2.5, PEAKS), rng.uniform(20, 60, PEAKS), rng.uniform(0.2, 0.8, PEAKS)
    y = gl.profile(x[:, None], centers, widths, "pseudo_voigt", eta=etas) @ areas + 5 + 0.02 * x
    data = pd.DataFrame({"x": x, "y": y + rng.normal(0, 0.2, POINTS)})
    return data, {"centers": centers + rng.uniform(-0.3, 0.3, PEAKS), "width": 2.0, "area": 40.0}


def peaks_by_gamlite(data, start):
    fit = gl.fit_peaks("y ~ peaks(x, centers, 'pseudo_voigt', fwhm=width) + x", data, env=start)
    return fit.peaks["center"].to_numpy(), fit.deviance


def peaks_by_lmfit(data, start):
    from lmfit.models import LinearModel, PseudoVoigtModel

    model = LinearModel()
    parameters = model.make_params(slope=0.02, intercept=5)
    for i, center in enumerate(start["centers"]):
        peak = PseudoVoigtModel(prefix=f"p{i}_")
        parameters.update(peak.make_params(center=center, sigma=start["width"] / 2, amplitude=start["area"]))
        model += peak
    fit = model.fit(data["y"].to_numpy(), parameters, x=data["x"].to_numpy())
    return np.array([fit.params[f"p{i}_center"].value for i in range(PEAKS)]), fit.chisqr


def signal():
    truth = pywt.data.demo_signal("Doppler", SAMPLES)
    noise = np.random.default_rng(0).normal(size=SAMPLES)
    return pd.DataFrame({"t": np.arange(SAMPLES, dtype=float), "y": 7 * truth / truth.std() + noise})


def smooth_by_gamlite(data):
    return gl.wavelet_smooth("y ~ t", data, wavelet=WAVELET, level=LEVEL).fittedvalues.to_numpy()


def smooth_by_pywavelets(data):
    coarse, *details = pywt.swt(data["y"].to_numpy(copy=True), WAVELET, LEVEL, trim_approx=True)
    threshold = np.median(np.abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(SAMPLES))
    return pywt.iswt([coarse, *(pywt.threshold(level, threshold, "hard") for level in details)], WAVELET)


def timed(repeats, function, *args):
    result, times = function(*args), []
    for _ in range(repeats):
        begun = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - begun)
    return min(times), result


def print_row(workload, peer, ours, theirs, agreement):
    print(f"| {workload} | {ours:.3f} | {peer} | {theirs:.3f} | {theirs / ours:.1f}x | {agreement} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("| Workload | gamlite (s) | Peer | Peer (s) | Speed-up | Agreement |\n|---|--:|---|--:|--:|---|")

    if importlib.util.find_spec("lmfit"):
        problem = pattern()
        ours, (centers, squares) = timed(repeats, peaks_by_gamlite, *problem)
        theirs, (their_centers, their_squares) = timed(repeats, peaks_by_lmfit, *problem)
        gap = np.abs(centers - their_centers).max()
        agreement = f"RSS {squares:.6f} and {their_squares:.6f}; centres within {gap:.0e}"
        print_row(f"{PEAKS} pseudo-Voigt peaks, {POINTS:,} points", "lmfit", ours, theirs, agreement)

    data = signal()
    ours, smooth = timed(repeats, smooth_by_gamlite, data)
    theirs, their_smooth = timed(repeats, smooth_by_pywavelets, data)
    # PyWavelets joins the signal's ends, and gamlite mirrors them.
    reach = pywt.Wavelet(WAVELET).dec_len * 2**LEVEL
    agreement = f"RMS difference {np.std((smooth - their_smooth)[reach:-reach]):.0e} away from the ends"
    print_row(f"Invariant wavelet smooth, {SAMPLES:,} points", "PyWavelets", ours, theirs, agreement)


if __name__ == "__main__":
    main()
