"""Pictures of random effects: a caterpillar of the levels' effects, and the curves of a factor smooth."""

import numpy as np
from matplotlib.axes import Axes

from gamlite.inference.predictions import critical_value
from gamlite.plots.style import GREY, colour, label_axes, literal
from gamlite.results.model import Model
from gamlite.results.render import as_label
from gamlite.results.variance_components import RandomBlock, level_effects

_MOST_NAMED = 30
# With more levels, evenly spaced ranks stand for them all.
_MOST_DRAWN = 400


def caterpillar(ax: Axes, model: Model, block: RandomBlock, effect: int, level: float) -> None:
    """Each level's predicted effect, in order, with an interval that allows for the error of the fixed effects too."""
    solution = model.solved("plot()")
    effects = level_effects(solution, block).iloc[:, effect]
    shown = effects.to_numpy().argsort(kind="stable")
    shown = shown[np.unique(np.linspace(0, len(shown) - 1, min(len(shown), _MOST_DRAWN)).round().astype(int))]
    weights, places = block.to_user[effect], np.arange(len(shown))
    columns = block.columns.start + len(weights) * shown[:, None] + np.arange(len(weights))
    down, across = np.broadcast_arrays(columns[:, :, None], columns[:, None, :])
    covariances = solution.covariance.entries(down.ravel(), across.ravel()).reshape(down.shape)
    reach = critical_value(model, level) * np.sqrt(model.dispersion * (covariances @ weights @ weights).clip(0))
    values, is_few = effects.to_numpy()[shown], len(shown) <= _MOST_NAMED
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.hlines(places, values - reach, values + reach, color=colour(0), linewidth=1.2 if is_few else 0.4, alpha=0.7)
    ax.plot(values, places, "o", color=colour(0), markersize=4 if is_few else 1.5)
    names = [literal(as_label(name), 16) for name in effects.index[shown]] if is_few else []
    ax.set_yticks(places[: len(names)], names, fontsize=min(8, 180 / max(len(names), 1)))
    label_axes(ax, f"random {effects.name}", block.group)
