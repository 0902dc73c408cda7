# Non-linear least squares and peak fits by minpack.lm, on data that are written out with the answers.
source("common.R")
library(minpack.lm)
set.seed(5)
tight <- nls.lm.control(ftol = 1e-15, ptol = 1e-15, maxiter = 1000)
report <- function(m) {
  table <- coef(summary(m))
  list(params = table[, 1], bse = table[, 2], pvalues = table[, 4], deviance = deviance(m), aic = AIC(m), bic = BIC(m))
}

decay <- data.frame(t = signif(runif(60, 0, 10), 5), w = signif(runif(60, 0.5, 3), 3), g = c("a", "b"))
decay$y <- with(decay, signif(4 * exp(-t / 2.5) + 0.6 + 0.2 * (g == "b") + rnorm(60, sd = 0.1 / sqrt(w)), 6))
small <- nlsLM(y ~ a * exp(-t / tau), decay, c(a = 1, tau = 1), weights = w, control = tight)
large <- nlsLM(y ~ a * exp(-t / tau) + b, decay, c(a = 1, tau = 1, b = 0), weights = w, control = tight)
grouped <- nlsLM(y ~ a * exp(-t / tau) + ifelse(g == "a", b, c), decay, c(a = 1, tau = 1, b = 0, c = 0), control = tight)
bounded <- nls(y ~ a * exp(-t / tau) + b, decay, list(a = 1, tau = 1, b = 0), algorithm = "port", upper = c(Inf, 2, Inf))
slopes <- attr(eval(deriv(~ a * exp(-t / tau) + b, c("a", "tau", "b")), c(as.list(coef(large)), list(t = c(0, 3, 12)))), "gradient")

# Each shape at height 1, so that R's errors for the heights check the delta method.
shapes <- list(
  gaussian = function(u, p) 2^(-u^2),
  lorentzian = function(u, p) 1 / (1 + u^2),
  pseudo_voigt = function(u, p) (p / pi / (1 + u^2) + (1 - p) * sqrt(log(2) / pi) * 2^(-u^2)) / (p / pi + (1 - p) * sqrt(log(2) / pi)),
  pearson7 = function(u, p) (1 + (2^(1 / p) - 1) * u^2)^-p
)
x <- seq(0, 20, length.out = 161)
weights <- signif(runif(161, 0.5, 2), 3)
peaks <- Map(function(shape, p) {
  y <- signif(3 * shape((x - 8) / 1, p) - 2 * shape((x - 11) / 1.4, p) + 1 + 0.05 * x + rnorm(161, sd = 0.03 / sqrt(weights)), 6)
  start <- c(h1 = 3, h2 = -2, c1 = 8, c2 = 11, w1 = 2, w2 = 2.8, b0 = 1, b1 = 0.05, p1 = p, p2 = p)
  formula <- y ~ h1 * shape(2 * (x - c1) / w1, p1) + h2 * shape(2 * (x - c2) / w2, p2) + b0 + b1 * x
  if (is.na(p)) {
    formula <- y ~ h1 * shape(2 * (x - c1) / w1) + h2 * shape(2 * (x - c2) / w2) + b0 + b1 * x
    start <- start[1:8]
  }
  c(list(y = y), report(nlsLM(formula, data.frame(x, y), start, weights = weights, control = tight)))
}, shapes, c(NA, NA, 0.4, 1.8))

write_answers("signals", list(
  decay = as.list(decay), small = report(small), large = report(large), grouped = report(grouped), bounded = report(bounded),
  anova = list(statistic = anova(small, large)$F[2], pvalue = anova(small, large)$`Pr(>F)`[2]),
  curve_se = sqrt(rowSums(slopes %*% vcov(large) * slopes)), x = x, weights = weights, peaks = peaks
), "minpack.lm")
