# Families whose own parameters are estimated: betareg, and mgcv's betar, scat and tw.
source("common.R")
library(mgcv)
d <- transform(simulated(), share = amount / (amount + 8), wild = y + u^3 / 3, repeats = round(w) + 1)
rows <- seq(1, nrow(d), 25)

beta <- function(link) {
  m <- betareg::betareg(share ~ x * g + offset(z / 2), d, weights = repeats, link = link)
  se <- sqrt(diag(vcov(m)))
  list(params = unname(coef(m, "mean")), bse = unname(head(se, -1)), precision = unname(coef(m, "precision")),
       precision_se = unname(tail(se, 1)), llf = c(logLik(m)), aic = AIC(m),
       quantiles = unname(predict(m, type = "quantile", at = c(0.1, 0.9))[rows, ]))
}
additive <- function(response, family) {
  m <- gam(reformulate(c("s(x, bs = 'cr', k = 8)", "g", "offset(z / 2)"), response), family, d, method = "REML")
  p <- predict(m, se.fit = TRUE)
  list(shape = I(m$family$getTheta(TRUE)), eta = unname(c(p$fit)[rows]), se = unname(c(p$se.fit)[rows]))
}
write_answers("families", list(
  betareg = sapply(c("logit", "probit", "cloglog", "cauchit"), beta, simplify = FALSE),
  beta = additive("share", betar()), student_t = additive("wild", scat(min.df = 2)), tweedie = additive("claim", tw())
), c("mgcv", "betareg"))
