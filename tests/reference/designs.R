# lme4's likelihood for many small and unbalanced designs. The rows come from a congruential generator that
# tests/test_mixed_designs.py repeats, so that they need not be stored.
source("common.R")
suppressMessages(library(lme4))

draws <- function(seed, count) {
  state <- seed * 7919 + 1
  vapply(seq_len(count + 10), function(i) (state <<- (16807 * state) %% 2147483647) / 2147483647, 0)[-(1:10)]
}
formulas <- c("y ~ x + (x | a)", "y ~ x + (x || a)", "y ~ x + z + (x + z | a)", "y ~ x + (1 | a) + (1 | b)",
              "y ~ x + (1 | a / b)", "y ~ x + (x | a) + (z | b)")

design <- function(seed) {
  n <- c(40, 70, 150)[seed %/% 6 %% 3 + 1]
  u <- matrix(draws(seed, 8 * n), n)
  a <- floor(u[, 1]^1.5 * (4 + seed %% 7)) + 1
  b <- floor(u[, 2] * (3 + seed %% 4)) + 1
  e <- qnorm(u)
  sds <- c(0, 0.3, 1, 3)[floor(4 * u[1:4, 8]) + 1]
  eta <- e[, 3] / 2 + sds[1] * e[a, 6] + (sds[2] * e[a + 10, 6] + sds[3] * e[a, 6] / 2) * e[, 3] + sds[4] * e[b, 7]
  data.frame(a, b, x = e[, 3] + seed %% 3, z = e[, 4], y = eta + e[, 5], count = qpois(u[, 5], exp(pmin(eta / 2, 4))))
}

likelihood <- function(seed, family) {
  formula <- formulas[seed %% 6 + 1]
  quietly <- function(call) tryCatch(as.numeric(logLik(suppressWarnings(suppressMessages(call)))), error = function(e) NA)
  if (family == "poisson") return(quietly(glmer(sub("y", "count", formula), design(seed), poisson)))
  quietly(lmer(formula, design(seed), REML = family == "REML"))
}
write_answers("designs", list(
  REML = sapply(1:300, likelihood, "REML"), ML = sapply(301:450, likelihood, "ML"), poisson = sapply(451:540, likelihood, "poisson")
), "lme4")
