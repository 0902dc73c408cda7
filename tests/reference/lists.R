source("common.R")
suppressMessages({
  library(mgcv)
  library(pls)
})

# Each row has 12 places. The tests build the same numbers from these formulas.
n <- 150
i <- row(matrix(0, n, 12))
lag <- col(i) - 1
x <- (i * 0.7548776662 + lag^2 * 0.5698402910 + i * lag * 0.3183098862 + i^2 * lag^2 * 0.0123456789) %% 1
signal <- sin(i * 1.7 + lag * i %% 5) + x
shares <- x / rowSums(x)
# mgcv has no ragged lists. A row of fewer numbers has the others weighted by zero.
is_in <- 1 * (lag < 3 + i %% 10)
z <- (seq_len(n) * 0.4142135624) %% 1
w <- 1 + seq_len(n) %% 3
y <- rowSums(sin(5 * x) * is_in) / 2 + rowSums(signal * cos(lag / 2)) / 3 + rowSums(sin(4 * x) * exp(-lag / 4)) + z + 0.3 * sin(seq_len(n)^2)
count <- round(exp(y / 3))
knots <- list(x = seq(0, 1, length.out = 8))

fits <- list(
  summed = gam(y ~ s(x, bs = "cr", k = 8) + z, method = "REML"),
  signal = gam(y ~ s(lag, by = signal, bs = "cr", k = 8) + s(z, bs = "cr", k = 5), weights = w, method = "REML"),
  shares = gam(y ~ s(lag, by = shares, bs = "ps", k = 8), method = "REML"),
  ragged = gam(y ~ s(x, by = is_in, bs = "cr", k = 8), knots = knots, method = "REML"),
  lagged = gam(y ~ te(x, lag, k = c(5, 4)), method = "REML"),
  thin_plate = gam(y ~ s(x, bs = "tp", k = 8), method = "REML"),
  poisson = gam(count ~ s(lag, by = signal, bs = "cr", k = 8) + offset(log(w)), family = poisson, method = "REML")
)
answers <- lapply(fits, function(fit) {
  found <- predict(fit, se.fit = TRUE)
  list(eta = unname(c(found$fit[1:20])), se = unname(c(found$se.fit[1:20])), edf = sum(fit$edf))
})
curve <- function(fit, new) unname(predict(fit, new, type = "terms", se.fit = TRUE)[c("fit", "se.fit")])
answers$signal$curve <- sapply(curve(fits$signal, data.frame(lag = 0:11, signal = 1, z = 0)), function(part) unname(part[, 1]))
answers$shares$curve <- sapply(curve(fits$shares, data.frame(lag = 0:11, shares = 1)), function(part) unname(part[, 1]))
answers$lm <- unname(coef(summary(lm(y ~ x + z, weights = w)))[, 1:2])
answers$pls <- unname(fitted(plsr(y ~ signal, ncomp = 3, scale = TRUE))[1:20, 1, 3])

write_answers("lists", answers, c("mgcv", "pls"))
