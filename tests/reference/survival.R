# Cox models and regression quantiles: survival, quantreg, and mgcv's cox.ph and qgam.
source("common.R")
library(survival); library(splines); library(mgcv)
d <- transform(simulated(), time = amount, months = ceiling(2 * amount), event = as.numeric(u > -0.6), repeats = round(w) + 1)
d <- transform(d, entry = ifelse(hour %% 2 == 0, 0, floor(months * hour / 24)))
new <- d[c(3, 50, 222), ]
rows <- seq(1, nrow(d), 25)
times <- c(2, 4, 7)

cox <- function(formula, weights = rep(1, nrow(d))) {
  d$weights <- weights
  m <- coxph(formula, d, weights = weights, robust = FALSE, model = TRUE, control = coxph.control(eps = 1e-11, toler.chol = 1e-13))
  curves <- lapply(1:3, function(i) summary(survfit(m, new[i, ]), times = times, extend = TRUE))
  tests <- sapply(c("km", "rank", "identity", "log"), function(g) unname(cox.zph(m, g)$table), simplify = FALSE)
  changes <- unname(residuals(m, "dfbeta", weighted = TRUE))
  list(params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)))), llf = m$loglik, aic = AIC(m), bic = BIC(m),
       concordance = unname(concordance(m)$concordance), tests = tests,
       martingale = unname(residuals(m)[rows]), deviance = unname(residuals(m, "deviance", weighted = FALSE) * sqrt(weights))[rows],
       schoenfeld = unname(apply(residuals(m, "schoenfeld")^2, 2, sum)), dfbeta = changes[rows, ],
       robust = sqrt(colSums(changes^2)), clustered = sqrt(colSums(rowsum(changes, d$site)^2)),
       curves = do.call(rbind, lapply(curves, function(s) cbind(s$surv, s$std.err, s$lower, s$upper))))
}
additive <- function(formula) {
  m <- gam(formula, cox.ph(), d, weights = event, method = "REML")
  eta <- c(predict(m))
  list(eta = unname(eta - mean(eta))[rows], edf = sum(m$edf), se = unname(summary(m)$se[1]))
}
exact <- function(formula, tau, weights = rep(1, nrow(d))) {
  d$weights <- weights
  m <- quantreg::rq(formula, tau, d, weights = weights)
  list(params = unname(coef(m)), bse = unname(coef(suppressWarnings(summary(m, se = "nid")))[, 2]))
}
small <- quantreg::rq(y ~ x, 0.75, d)
large <- quantreg::rq(y ~ x + z + u, 0.75, d)
smooth <- qgam::qgam(y ~ s(x, bs = "cr", k = 8) + z, d, qu = 0.75, control = list(progress = FALSE))

write_answers("survival", list(
  plain = cox(Surv(time, event) ~ ns(x, df = 3) + z + g),
  tied = cox(Surv(months, event) ~ x * g + z + strata(h)),
  weighted = cox(Surv(months, event) ~ x + g + offset(z / 2), d$w),
  entering = cox(Surv(entry, months, event) ~ x + z + strata(h, g), d$repeats),
  sequential = anova(coxph(Surv(months, event) ~ x + g + z, d))$Chisq[-1],
  smooth = additive(time ~ h + s(x, bs = "cr", k = 8) + s(z, bs = "cr", k = 6)),
  frailty = additive(time ~ h + x + s(site, bs = "re")),
  median = exact(amount ~ ns(x, df = 4) + z + u, 0.5),
  upper = exact(y ~ x * z + u, 0.9, d$w),
  nested = list(statistic = c(anova(large, small)$table$Tn), pvalue = c(anova(large, small)$table$pvalue), llf = c(logLik(large)), aic = c(AIC(large))),
  qgam = lapply(predict(smooth, se.fit = TRUE), function(each) unname(c(each))[rows])
), c("survival", "quantreg", "mgcv", "qgam"))
