# Means, contrasts, slopes, tests of terms, profiles, correlated rows and influence.
source("common.R")
suppressMessages({library(emmeans); library(splines); library(sandwich)})
d <- simulated()
d$exposure <- d$trials
d$parted <- d$hit * (d$g != "b")
tight <- glm.control(1e-13, 200)
plain <- function(x, columns = seq_len(ncol(x))) unname(as.matrix(as.data.frame(x)[columns]))
errors <- function(covariance) unname(sqrt(diag(covariance)))

linear <- lm(y ~ g * h + ns(x, df = 3) + u:g, d, weights = w)
logistic <- glm(hit ~ g * x + h + ns(z, df = 2), binomial, d, control = tight)
counts <- glm(count ~ g * h + x + offset(log(exposure)), poisson, d, control = tight)
amounts <- glm(amount ~ g + x + u, Gamma("log"), d, control = tight)
crossed <- lm(y ~ g * h + g * u, d)
summed <- list(g = contr.sum, h = contr.sum)
firth <- logistf::logistf(parted ~ g + x, d, control = logistf::logistf.control(xconv = 1e-9, gconv = 1e-9),
                          plcontrol = logistf::logistpl.control(xconv = 1e-9, lconv = 1e-9))
shape <- MASS::glm.nb(count ~ x + g, d, control = tight)
pairs_of <- function(...) plain(summary(pairs(emmeans(...), reverse = TRUE), infer = TRUE), c("estimate", "SE", "lower.CL", "upper.CL", "p.value"))
set.seed(1)
rows <- c(1, 2, 200, 400)
influence_of <- function(m) unname(cbind(hatvalues(m), rstandard(m), rstudent(m), cooks.distance(m))[rows, ])
average <- function(x) plain(x, c("estimate", "std.error"))
ordinary <- lm(y ~ x + g, d)

write_answers("effects", list(
  means = plain(emmeans(linear, ~g), c("emmean", "SE", "lower.CL", "upper.CL")),
  means_at = plain(emmeans(logistic, ~g, at = list(x = c(0.2, 0.9)), type = "response"), c("prob", "SE", "asymp.LCL", "asymp.UCL")),
  rates = plain(emmeans(counts, ~h, offset = 0, type = "response"), c("rate", "SE", "asymp.LCL", "asymp.UCL")),
  tukey = pairs_of(linear, ~g),
  holm = summary(pairs(emmeans(linear, ~g), reverse = TRUE), adjust = "holm")$p.value,
  response_differences = plain(pairs(regrid(emmeans(logistic, ~g)), reverse = TRUE), c("estimate", "SE")),
  dunnett = plain(summary(contrast(emmeans(counts, ~g), "trt.vs.ctrl"), infer = TRUE, adjust = "mvt", type = "response"),
                  c("ratio", "SE", "asymp.LCL", "asymp.UCL", "p.value")),
  trends = plain(emtrends(logistic, ~g, "x", at = list(h = "yes"), regrid = "response", delta.var = 1e-6), c("x.trend", "SE")),
  over_rows = average(marginaleffects::avg_predictions(counts, variables = "g", newdata = d, type = "response")),
  comparisons = average(marginaleffects::avg_comparisons(logistic, variables = "g", newdata = d)),
  type_two = plain(car::Anova(crossed), 2:4)[1:5, ],
  type_three = plain(car::Anova(update(crossed, contrasts = summed), type = 3), 2:4)[2:6, ],
  type_three_robust = plain(car::Anova(update(crossed, contrasts = summed), type = 3, white.adjust = "hc3"))[2:6, ],
  type_two_counts = plain(car::Anova(counts), c(2, 1, 3)),
  type_three_counts = plain(car::Anova(update(counts, contrasts = summed), type = 3), c(2, 1, 3)),
  wald_counts = plain(car::Anova(counts, test.statistic = "Wald")),
  aic = lapply(list(linear = ordinary, counts = counts, amounts = amounts), function(m) drop1(m)$AIC),
  hypothesis = plain(car::linearHypothesis(logistic, c("x = 2 * hyes", "gb = 0.1")), 2:4)[2, ],
  delta = plain(car::deltaMethod(amounts, "exp(x) / u"), 1:2),
  profile = lapply(list(logistic = logistic, amounts = amounts), function(m) unname(confint(profile(m, del = 0.1, maxsteps = 60)))),
  firth = unname(cbind(coef(firth), firth$ci.lower, firth$ci.upper)),
  firth_tests = unname(drop1(firth)[, 1:3]),
  theta = c(shape$theta, shape$SE.theta, 2 * (logLik(shape) - logLik(glm(count ~ x + g, poisson, d)))),
  clustered = sapply(paste0("HC", 0:3), function(kind) errors(vcovCL(ordinary, d$site, type = kind)), simplify = FALSE),
  two_way = sapply(paste0("HC", 0:3), function(kind) errors(vcovCL(ordinary, d[c("site", "hour")], type = kind)), simplify = FALSE),
  clustered_counts = errors(vcovCL(counts, d$site, type = "HC0")),
  newey_west = errors(NeweyWest(logistic, lag = 5, prewhite = FALSE)),
  influence = lapply(list(linear = linear, logistic = logistic, amounts = amounts), influence_of),
  vif = plain(car::vif(amounts), 1:2)
), c("emmeans", "marginaleffects", "car", "sandwich", "logistf", "MASS"))
