"""R's names, each with what stands for it in gamlite. `spellings.py` makes errors of them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Argument(NamedTuple):
    """R's `names` for an argument, with dots as underscores. Lists of names are separated by spaces.

    The rule holds in the `functions` named, or else in any that has the argument `ours`, or else in all. Some `values`
    have a sentence of their own. Others get the `hint`, or without one, are passed to `ours` as they are.
    """

    names: str
    ours: str = ""
    hint: str = ""
    functions: str = ""
    values: Mapping[Any, str] = MappingProxyType({})


class Family(NamedTuple):
    """R's function has these `arguments`, of which the `idle` ones change nothing. The first fills a {} in `spelling`.

    `link` is R's default, where that may differ from gamlite's.
    """

    spelling: str
    arguments: str = "link"
    idle: str = ""
    link: str = ""


_SAME = "Leave it out: it changes nothing here."
_SHRINKAGE = "lasso ridge elastic_net"
_PREDICTIONS = "predict predict_interval"
_NEIGHBOURS = (
    "gamlite cannot leave out neighbourhoods. The closest is a model of the dependence, "
    "as with correlation=gl.AR1(), or (1 | g)."
)
_OWN_PENALTY = (
    "gamlite takes no penalty matrix. An identity penalty on a factor is s(g, bs='re'), "
    "and ridge() penalises numeric columns."
)
_PLINEAR = (
    "Leave it out, and write in the linear parameters that it implies, each with a start: "
    "y ~ f becomes y ~ a * f, and y ~ cbind(f, g) becomes y ~ a * f + b * g."
)
_CRITERIA = {
    **{name: f"Write criterion={name!r}." for name in ("REML", "ML")},
    "fREML": "Write criterion='REML'.",
    "GCV.Cp": "Write criterion='GCV'.",
    **dict.fromkeys(["NCV", "QNCV"], f"Without nei, write criterion='LOOCV'. With it: {_NEIGHBOURS}"),
    **dict.fromkeys(
        ["GACV.Cp", "GACV"], "gamlite lacks it. The closest is criterion='GCV', which may smooth differently."
    ),
    **dict.fromkeys(["P-REML", "P-ML"], "gamlite lacks it. criterion='REML' and 'ML' estimate the scale another way."),
    "glm.fit": _SAME,
    "qr": _SAME,
}
_LINK, _TERMS = "Write scale='link'.", "Use predict_terms(new)."
_SCALES = {
    **dict.fromkeys(["link", "lp"], _LINK),
    **dict.fromkeys(["response", "probs"], "Write scale='response', which is the default."),
    **dict.fromkeys(["terms", "iterms"], _TERMS),
    "lpmatrix": "Use model_matrix(new).",
}
_INTERVALS = {kind: f"Use predict_interval(new, kind={kind!r})." for kind in ("confidence", "prediction")}
_ANOVA_TYPES = {given: f"Write kind={kind!r}." for kind, number in (("II", 2), ("III", 3)) for given in (kind, number)}
_ANOVA_TYPES |= dict.fromkeys(["I", 1], "Write kind='sequential', which is the default.")

# The first rule that holds is taken.
ARGUMENTS = (
    # Fitting.
    Argument("method", functions="lm gam", values=_CRITERIA, hint="The choice of method is criterion=."),
    Argument("method", functions="glm", values={"glm.fit": _SAME}, hint="For Firth's estimates, write firth=True."),
    Argument("REML", "criterion", values={True: _CRITERIA["REML"], False: _CRITERIA["ML"]}, hint="Use criterion=."),
    Argument("family link", functions="lm", hint="For other families than the Gaussian, use glm()."),
    Argument("dispersion", functions="lm", hint="For a variance with its own formula, use glm(dispersion='~ x')."),
    Argument("zero firth", functions="lm", hint="It is for other families than the Gaussian: use glm()."),
    Argument("correlation", functions="glm", hint="AR(1) errors are for lm() and gam(). Or use fit.robust(lags=)."),
    Argument("random", hint="Write random effects in the formula, as in y ~ x + (1 | g).", functions="lm glm gam"),
    Argument("ziformula", "zero"),
    Argument("dispformula", "dispersion", "Write dispersion=, which for a Gaussian is the log of the variance."),
    Argument("dist", "family", "Write family='poisson' or 'negative_binomial', with zero='~ 1' for excess zeros."),
    Argument("tau qu", "family", "Write family=gl.Quantile(0.9), for the quantile 0.9."),
    Argument("nAGQ", "family", "gamlite has Laplace's approximation alone, which is nAGQ=1.", values={1: _SAME}),
    Argument("ties", "family", "gamlite has Efron's method alone.", functions="glm gam", values={"efron": _SAME}),
    Argument("singular_ok", "subset", "Leave it out: an aliased coefficient is NaN, with a warning."),
    Argument("rho AR_start", "correlation", "Write correlation=gl.AR1(rho=...), with by= for separate series."),
    Argument("sp", functions="gam", hint="Give it in each term, as in s(x, sp=0.1)."),
    Argument("knots", functions="gam", hint="Give them in the term: s(x, knots=...), or period=c(0, 24) for a cycle."),
    Argument("paraPen H", functions="gam", hint=_OWN_PENALTY),
    Argument("nei", functions="gam", hint=_NEIGHBOURS),
    Argument(
        "min_sp",
        functions="gam",
        hint="gamlite has no lower bound for sp. The closest is to fix it, as in s(x, sp=0.1), or to lower k.",
    ),
    Argument(
        "scale",
        functions="gam",
        values={0: _SAME},
        hint="The family decides whether it is estimated: 'quasipoisson' and 'quasibinomial' do so, as with scale=-1. "
        "It cannot be fixed at a value of your own.",
    ),
    Argument("contrasts", "subset", "Give the coding in the formula, as in C(g, contr.sum)."),
    Argument(
        "na_action",
        values={"na.gam.replace": "gamlite lacks it, and would leave those rows out. Fill in the values beforehand."},
        hint="Rows with a missing value are always left out, and predicted as NaN.",
    ),
    Argument("weight wt w", "weights"),
    Argument("exposure", "offset", "With a log link, write offset='log(exposure)'."),
    Argument("start etastart mustart", functions="glm gam", hint="Leave it out: starting values are found for you."),
    Argument("lower upper", "bounds", "Write bounds={'name': (lower, upper)}."),
    Argument("algorithm", functions="nls", values={"plinear": _PLINEAR}, hint=_SAME),
    Argument("family", functions="loess", values={"symmetric": "Write robust=True."}, hint="Use robust=."),
    Argument("surface", functions="loess", hint="Leave it out: the surface is always R's 'direct' one."),
    Argument(
        "spar",
        functions="smooth_spline",
        hint="It depends on R's knots. For the same smoothness, give as df= the df that R's fit reports.",
    ),
    Argument("lambda", functions="smooth_spline", hint="Write lam=, as R's lambda times the cube of the range of x."),
    Argument("cv", functions="smooth_spline", values={True: "Write criterion='LOOCV'."}, hint="Write criterion='GCV'."),
    Argument(
        "control control_spar optimizer in_out maxit epsilon tol trace discrete nthreads chunk_size model x y qr",
        "subset",
        "Leave it out: gamlite has no such setting. Threads and limits are in gl.options().",
    ),
    # Paths.
    Argument(
        "alpha",
        functions=_SHRINKAGE,
        hint="glmnet's alpha is l1_ratio= in elastic_net(): lasso() has 1, and ridge() 0. The penalty's size is lam=.",
    ),
    Argument("lambda", "lam"),
    Argument("penalty_factor", "penalties", "Write penalties={'term': share}."),
    Argument(
        "lower_limits",
        "nonnegative",
        values={0: "Write nonnegative=True."},
        hint="The only limit is zero: nonnegative=True.",
    ),
    Argument("intercept", "subset", "For a model without one, write y ~ 0 + x."),
    Argument("nfolds foldid segments", "cv"),
    Argument("validation", "cv", "Write cv= a number of folds, or None. As many folds as rows leave one out."),
    Argument("nvmax", "max_size"),
    Argument("ncomp", "max_components"),
    Argument("scale", "standardize"),
    Argument(
        "method", functions="best_subset stepwise", hint="best_subset() is exhaustive, and stepwise() has direction=."
    ),
    Argument("type", functions="lars", values={"lasso": "Write lasso=True.", "lar": _SAME}, hint="Use lasso=."),
    Argument("s ncomp", functions="predict", hint="Choose the fit first, with path.at(value) or path.best()."),
    # Results.
    Argument("newdata newx exog data", "new"),
    Argument("type", functions=_PREDICTIONS, values=_SCALES, hint="Write scale='response' or scale='link'."),
    Argument(
        "se_fit se", functions="predict", hint="Use predict_interval(new), whose columns are fit, se, lower and upper."
    ),
    Argument("se_fit se", functions="predict_interval plot partial", hint="Leave it out: errors are always given."),
    Argument("interval", functions=_PREDICTIONS, values=_INTERVALS, hint="Use predict_interval(new, kind=...)."),
    Argument("level", functions="predict", hint="For bounds, use predict_interval(new, level=...)."),
    Argument("terms", functions=_PREDICTIONS, hint="predict_terms(new) has a column for each term."),
    Argument("re_form", "random", "To leave out all the random effects, write random=False."),
    Argument("exclude", "random", "random=False leaves out all random effects. predict_terms(new) gives each term."),
    Argument("allow_new_levels", "random", "Leave it out: a new level gets the population's mean."),
    Argument("conf_level", "level"),
    Argument("alpha", "level", "Write level=, which is 1 - alpha."),
    Argument("parm", functions="conf_int", hint="Take rows of the result, as in conf_int().loc['x']."),
    Argument("type typ", functions="anova", values=_ANOVA_TYPES, hint="Write kind='II' or kind='III'."),
    Argument("test", functions="anova", hint="The test is F where the dispersion is estimated, and else chi-squared."),
    Argument("type cov_type", "kind"),
    Argument("lag", "lags"),
    Argument("nsim", "n"),
    Argument("specs", "variables"),
    Argument("type", "scale"),
    Argument("select", functions="plot", hint="Write terms=, with the labels or variables of the terms."),
    Argument("partial_resid", functions="plot", hint="Write residuals=True."),
    Argument(
        "pages shade rug all_terms scheme", functions="plot", hint="Leave it out: every term is drawn, in one figure."
    ),
    # Terms of a formula.
    Argument("spar", functions="s", hint="Give df=, or lam= in the units of x."),
)

FAMILIES = {
    **{
        name: Family(f"family={name!r}")
        for name in ("gaussian", "binomial", "poisson", "quasibinomial", "quasipoisson")
    },
    "Gamma": Family("family='gamma'"),
    "inverse.gaussian": Family("family='inverse_gaussian'"),
    "quasi": Family("", "link variance", link="identity"),
    "nb": Family("family='negative_binomial'", "theta link"),
    "nbinom2": Family("family='negative_binomial'"),
    "negbin": Family("family=gl.NegativeBinomial(theta={})", "theta link"),
    "negative.binomial": Family("family=gl.NegativeBinomial(theta={})", "theta link"),
    "Tweedie": Family("family=gl.Tweedie(power={})", "p link"),
    "tw": Family("family='tweedie'", "theta link"),
    "betar": Family("family='beta'", "theta link"),
    "scat": Family("family='student_t'", "theta link"),
    "ocat": Family("family='ordinal'", "theta link R", idle="R"),
    "multinom": Family("family='multinomial'", "K", idle="K"),
    "cox.ph": Family("family='cox', with Surv(time, event) on the left in place of weights"),
    "gaulss": Family("family='gaussian', dispersion='~ ...', a formula for the log of the variance", ""),
    "gammals": Family("family='gamma', link='log', dispersion='~ ...'", ""),
}
# The families of `quasi`, by its variance.
VARIANCES = {
    "constant": "family='gaussian'",
    "mu": "family='quasipoisson'",
    "mu(1-mu)": "family='quasibinomial'",
    "mu^2": "family='gamma'",
    "mu^3": "family='inverse_gaussian'",
}
# For each, what comes closest. It is always another model.
LACKING_FAMILIES = {
    **dict.fromkeys(["clog", "cnorm", "cpois"], "family='cox', for a response that is censored on the right"),
    **dict.fromkeys(["gevlss", "gumbls"], "a high quantile, as with family=gl.Quantile(0.95)"),
    **dict.fromkeys(["ziP", "ziplss"], "family='poisson' with zero='~ ...', which is a mixture and not a hurdle"),
    "bcg": "a Gaussian fit to a power that you choose, as in sqrt(y) ~ x",
    "gfam": "a separate fit to the rows of each family",
    "mvn": "a separate fit to each response, which ignores their correlation",
    "shash": "family='student_t' with dispersion='~ ...', which has no skew",
    "twlss": "family='tweedie', with one power and one dispersion for all rows",
}

BASES = {
    "mrf": "the Markov random field. The closest, in other models, are a smooth of the regions' centres, s(x, y), "
    "and s(region, bs='re'), which ignores who neighbours whom.",
    "sz": "whose curves sum to zero over the levels. The closest, with other penalties, are "
    "g + s(x) + s(x, by=ordered(g)), for differences from the first level, and s(x) + s(x, g, bs='fs').",
    **dict.fromkeys(["so", "sf", "sw"], "the soap film. The closest is s(x, y), which smooths across the boundary."),
}
# What mgcv's xt does in each basis, and what comes closest.
EXTRAS = {
    "fs": "bs='fs' is already what xt=list(bs='cr') asks for, and has no other curves.",
    "ad": "Without it, bs='ad' is mgcv's adaptive P-spline. No other spline is adaptive.",
    "re": "Without it, the effects are independent. For correlated ones, the closest is (x | g).",
    **dict.fromkeys(
        ["tp", "ts", "ds", "gp", "sos"], "Without it, up to 2,000 points are centres. To choose your own, give knots=."
    ),
}

# Functions of R's formulas.
TERMS = {
    "Error": "For aov's error strata, write random effects: (1 | block/plot) for Error(block/plot). "
    "The tests are aov's if the design is balanced and no variance is estimated as zero.",
    "cluster": "For clustered errors, fit without it, and call fit.robust(cluster=...).",
    "frailty": "Write a random effect, as in (1 | site).",
    "pspline": "Write s(x), in gam().",
    "tt": "Split each row's follow-up into periods, and fit Surv(start, stop, event) with a column for the effect.",
    "is.na": "Rows with a missing value are left out before the formula sees them. Make the column beforehand.",
    "pol": "Write poly(x, degree, raw=TRUE).",
    "lsp": "Write piecewise(x, knots, degree=1).",
    "as.character": "Write factor(x).",
    "rep": "Values that vary by row must be in the data.",
    **dict.fromkeys(["lag", "diff", "cumsum", "rank"], "It looks across rows, so make the column beforehand."),
}

# R's functions that fit or test a model.
FUNCTIONS = {
    **dict.fromkeys(["lmer", "lme"], "gl.lm('y ~ x + (1 | g)', data)"),
    **dict.fromkeys(["glmer", "glmmTMB"], "gl.glm('y ~ x + (1 | g)', data, family=...)"),
    **dict.fromkeys(["bam", "gamm", "gamm4"], "gl.gam(), which takes large data, (1 | g) and correlation="),
    **dict.fromkeys(["polr", "clm", "clmm"], "gl.glm(..., family='ordinal')"),
    **dict.fromkeys(["glmnet", "cv_glmnet"], "gl.lasso(), gl.ridge() or gl.elastic_net()"),
    "aov": "gl.lm(...).anova()",
    "gls": "gl.lm(..., correlation=gl.AR1())",
    "glm_nb": "gl.glm(..., family='negative_binomial')",
    "multinom": "gl.glm(..., family='multinomial')",
    "betareg": "gl.glm(..., family='beta')",
    "zeroinfl": "gl.glm(..., family='poisson', zero='~ z')",
    "coxph": "gl.glm('Surv(time, event) ~ x', data, family='cox')",
    "rq": "gl.glm(..., family=gl.Quantile(0.5))",
    "qgam": "gl.gam(..., family=gl.Quantile(0.5))",
    "regsubsets": "gl.best_subset(..., unit='column')",
    "plsr": "gl.pls()",
    "emmeans": "fit.means()",
    "Anova": "fit.anova(kind='II')",
}

# Functions of a fit, and its components.
ATTRIBUTES = {
    **dict.fromkeys(["coef", "coefs", "coefficients", "fixef"], "params"),
    **dict.fromkeys(["fitted", "fitted_values"], "fittedvalues"),
    **dict.fromkeys(["logLik", "loglik"], "llf"),
    **dict.fromkeys(["rstandard", "rstudent", "cooks_distance"], "influence()"),
    **dict.fromkeys(["VarCorr", "vcomp"], "variance_components"),
    "confint": "conf_int(); or for R's intervals of a glm or nls, fit.conf_int(method='profile')",
    "vcov": "cov_params()",
    "AIC": "aic",
    "BIC": "bic",
    "ranef": "random_effects",
    "df_residual": "df_resid",
    "r_squared": "rsquared",
    "sigma": "dispersion ** 0.5",
    "drop1": "anova(kind='drop')",
    "emmeans": "means()",
    "sp": "lam, which is in the units of the data",
}
