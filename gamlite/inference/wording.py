"""What tables and plots call a fit's mean, its ratios and its errors."""

from gamlite.formula.syntax import Call, Node
from gamlite.inference.robust import robust_kind
from gamlite.results.model import Model

_RATIOS = {"logit": "odds ratio", "cloglog": "hazard ratio", "log": "ratio"}


def mean_label(model: Model) -> str:
    family, response = model.family, model.response
    if family.has_follow_up:
        return family.summarised_by
    if not family.is_share:
        return response.label if family.has_density else f"{family.summarised_by} of {response.label}"
    if response.levels and isinstance(response.levels[-1], str):
        return f"P({response.label} = {response.levels[-1]})"
    if len(response.inputs) == 2:
        return f"P({response.inputs[0].text})"
    return f"P({response.label if (inner := _inside_identity(response.inputs[0])) is None else inner.text})"


def _inside_identity(node: Node) -> Node | None:
    """What I() holds, if the node is a call of it."""
    return node.children[0] if isinstance(node, Call) and node.name == "I" else None


def _is_natural_log(node: Node) -> bool:
    """Whether it is log(y), without another base, or a difference of two such."""
    if not isinstance(node, Call):
        return False
    if node.name in ("I", "-"):
        return all(map(_is_natural_log, node.children))
    return node.name in ("log", "np.log") and len(node.children) == 1


def ratio_name(model: Model, argument: str) -> str:
    """What the exponential of a difference in the first linear predictor is. `argument` is what asked for it."""
    family = model.family
    if family.has_follow_up:
        return "hazard ratio"
    if family.link == "log" and (family.is_share or family.is_discrete):
        return "risk ratio" if family.is_share else "rate ratio"
    if family.link == "cloglog" and family.is_ordered:
        # The predictor is subtracted from the thresholds, so a larger one lowers the hazard.
        return "inverse hazard ratio"
    if family.functions.is_identity and _is_natural_log(model.response.inputs[0]):
        return "ratio"
    if family.link not in _RATIOS:
        raise ValueError(
            f"{argument} needs a log, logit or cloglog link, or a response that is a natural log, as log(y) is. "
            f"This fit has the {family.link} link."
        )
    return _RATIOS[family.link]


def coefficient_ratio_name(model: Model) -> str:
    """What the exponential of every coefficient is. A dispersion's ratios, or the zeros', are not the mean's kind."""
    name = ratio_name(model, "exponentiate=True")
    has_other_formulas = not model.family.has_levels and any(not part.is_constant for part in model.family.parts[1:])
    return "ratio" if has_other_formulas else name


def errors_label(model: Model) -> str | None:
    kind = robust_kind(model)
    return kind and f"robust ({kind})"
