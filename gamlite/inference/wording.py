"""What tables and plots call a fit's mean, its ratios and its errors."""

from gamlite.inference.robust import robust_kind
from gamlite.results.model import Model

_RATIOS = {"logit": "odds ratio", "cloglog": "hazard ratio", "log": "ratio"}


def mean_label(model: Model) -> str:
    response = model.response.label
    if model.family.has_follow_up:
        return model.family.summarised_by
    if not model.family.is_share:
        return response if model.family.has_density else f"{model.family.summarised_by} of {response}"
    if (levels := model.response.levels) and isinstance(levels[-1], str):
        return f"P({response} = {levels[-1]})"
    return f"P({response[2:-1] if response.startswith('I(') else response})"


def ratio_name(model: Model, argument: str) -> str:
    """What the exponential of a difference in the linear predictor is. `argument` is what asked for it."""
    family = model.family
    if family.has_follow_up:
        return "hazard ratio"
    if family.link == "log" and (family.is_share or family.is_discrete):
        return "risk ratio" if family.is_share else "rate ratio"
    if family.functions.is_identity and model.response.label.startswith(("log(", "np.log(")):
        return "ratio"
    if family.link not in _RATIOS:
        raise ValueError(
            f"{argument} needs a log, logit or cloglog link, or a response such as log(y). "
            f"This fit has the {family.link} link."
        )
    return _RATIOS[family.link]


def errors_label(model: Model) -> str | None:
    kind = robust_kind(model)
    return kind and f"robust ({kind})"
