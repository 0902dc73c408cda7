# Mixed models, factor smooths and AR(1) errors.
source("common.R")
suppressMessages({library(lmerTest); library(glmmTMB); library(mgcv); library(nlme)})
d <- simulated()
d$shift <- factor(d$hour %/% 3)
d$y <- d$y + d$u * cos(as.integer(d$site)) / 2
d$time <- cumsum(1 + (d$hour %% 5 == 0))
d$series <- d$y + as.numeric(stats::filter(d$skewed - 1.6, 0.7, "recursive")) / 2
rows <- c(1, 2, 200, 400)
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
components <- function(m) { v <- as.data.frame(VarCorr(m)); sort(v$sdcor) }

# lmerTest's Type I table, with the weights in the hypotheses too.
in_order <- function(m) {
  x <- model.matrix(m)
  root <- chol(crossprod(x * sqrt(weights(m))))
  do.call(rbind, lapply(seq_len(max(attr(x, "assign"))), function(term) contest(m, root[attr(x, "assign") == term, , drop = FALSE])))
}
linear <- function(formula, weighted = FALSE, REML = TRUE) {
  d$prior <- if (weighted) d$w else rep(1, nrow(d))
  m <- lmer(as.formula(formula), d, weights = prior, REML = REML, control = tight)
  list(formula = formula, weighted = weighted, REML = REML, coefficients = unname(coef(summary(m))),
       likelihood = c(logLik(m), AIC(m), BIC(m)), components = components(m), fitted = unname(fitted(m)[rows]),
       population = unname(predict(m, d[rows, ], re.form = NA)), first = unname(as.matrix(ranef(m)$site)[1:3, ]),
       tests = lapply(list(sequential = in_order(m), II = anova(m, type = 2), III = anova(m, type = 3)),
                      function(table) unname(as.matrix(table[c(3, 4, 5)]))))
}
general <- function(formula, family, theirs) {
  m <- glmmTMB(as.formula(formula), d, theirs)
  v <- VarCorr(m)$cond
  list(formula = formula, family = family, coefficients = unname(coef(summary(m))$cond[, 1:2]),
       likelihood = c(logLik(m), AIC(m)), sds = unname(sort(unlist(lapply(v, attr, "stddev")))))
}
correlated <- function(m) {
  list(coefficients = unname(summary(m)$tTable[, 1:2]), rho = unname(coef(m$modelStruct$corStruct, unconstrained = FALSE)),
       likelihood = c(logLik(m), AIC(m)), sigma = sigma(m))
}
exact <- glsControl(tolerance = 1e-10, msTol = 1e-12)
small <- lmer(y ~ u + (1 | site), d)
slopes <- lmer(y ~ u + (u | site), d)
large <- lmer(y ~ u + g + (u | site), d)
by_nlme <- intervals(lme(y ~ u, d, ~ u | site))
smooth <- gam(y ~ s(z, bs = "cr", k = 6) + s(x, site, bs = "fs", k = 5, xt = "cr"), data = d, method = "REML")
by_ml <- gam(count ~ s(x, bs = "cr", k = 8) + s(site, bs = "re") + g, poisson, d, method = "ML")

write_answers("mixed", list(
  linear = list(
    linear("y ~ u + g * h + (1 | site)"),
    linear("y ~ u + g + offset(z) + (u | site)", weighted = TRUE),
    linear("y ~ u + g + (u || site)", REML = FALSE),
    linear("y ~ u + g + (u | site) + (1 | shift)"),
    linear("y ~ u + g + (1 | site) + (0 + u | site:h) + (1 | hour)")
  ),
  general = list(
    general("hit ~ x + g + (1 | site)", "binomial", binomial),
    general("cbind(successes, trials - successes) ~ x + (1 | site) + (1 | shift)", "binomial", binomial),
    general("count ~ x + u + offset(log(w)) + (u | site)", "poisson", poisson),
    general("count ~ x + offset(log(w)) + (1 | site) + (1 | shift)", "negative_binomial", nbinom2),
    general("amount ~ x + (1 | site) + (1 | shift)", "gamma", Gamma("log"))
  ),
  fixed_ratio = unname(unlist(suppressMessages(anova(slopes, large))[2, c("Chisq", "Df", "Pr(>Chisq)")])),
  random_ratio = unname(unlist(anova(small, slopes, refit = FALSE)[2, c("Chisq", "Df", "Pr(>Chisq)")])),
  intervals = unname(rbind(as.matrix(by_nlme$reStruct$site), by_nlme$sigma)[, c(2, 1, 3)]),
  factor_smooth = list(fitted = unname(fitted(smooth)[rows]), edf = sum(smooth$edf)),
  by_ml = list(fitted = unname(fitted(by_ml)[rows]), edf = sum(by_ml$edf)),
  gaps = correlated(gls(series ~ u + g, d, corAR1(form = ~time), control = exact)),
  weighted = correlated(gls(series ~ u, d, corAR1(form = ~ 1 | g), varFixed(~ I(1 / w)), method = "ML", control = exact)),
  within = correlated(lme(series ~ u, d, ~ u | shift, corAR1(form = ~ 1 | shift), control = lmeControl(returnObject = TRUE)))
), c("lme4", "lmerTest", "glmmTMB", "mgcv", "nlme"))
