# Grouped, self-starting and Poisson curves and their profile intervals, on data that are written out with the answers.
source("common.R")
set.seed(11)
report <- function(m, ...) list(params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)))), aic = AIC(m), ...)
profiled <- function(m) unname(suppressMessages(confint(m)))
tight <- nls.control(tol = 1e-6)

d <- data.frame(x = signif(runif(60, 0.2, 10), 4), g = factor(c("a", "b", "c")), w = signif(runif(60, 0.5, 2), 2))
noisy <- function(mean) signif(mean + rnorm(60, sd = 0.1), 5)
d$grouped <- noisy(c(2, 3, 5)[d$g] * exp(-d$x / 3) + 0.05 * d$x)
d$logis <- noisy(4 * plogis((d$x - 5) / 1.2))
d$fpl <- noisy(5 - 4 * plogis((d$x - 4) / 0.8))
d$micmen <- noisy(6 * d$x / (2 + d$x))
d$asymp <- noisy(1 + 3 * exp(-0.4 * d$x))
d$gompertz <- noisy(4 * exp(-3 * 0.6^d$x))
d$counts <- rpois(60, 2 + 30 * exp(-d$x / 2))

starters <- list(
  SSlogis = logis ~ SSlogis(x, Asym, xmid, scal), SSfpl = fpl ~ SSfpl(x, A, B, xmid, scal),
  SSmicmen = micmen ~ SSmicmen(x, Vm, K), SSasymp = asymp ~ SSasymp(x, Asym, R0, lrc),
  SSgompertz = gompertz ~ SSgompertz(x, Asym, b2, b3)
)
grouped <- nls(grouped ~ a[g] * exp(-x / tau) + b0 + b1 * x, d, list(a = c(2, 3, 5), tau = 3, b0 = 0, b1 = 0), tight, weights = w)
counts <- glm(counts ~ 0 + I(exp(-x / 2)) + I(x^0), poisson("identity"), d, start = c(30, 2), control = list(epsilon = 1e-14, maxit = 100))
# At the best tau, this GLM has the non-linear fit's likelihood.
at_tau <- function(tau) glm(counts ~ I(exp(-x / tau)), poisson("identity"), d, start = c(2, 30), control = list(epsilon = 1e-14, maxit = 100))
best <- optimize(function(tau) deviance(at_tau(tau)), c(1, 4), tol = 1e-10)
knots <- c(1, 3, 4, 8)

write_answers("curves", list(
  data = as.list(d), grouped = report(grouped, profile = profiled(grouped)),
  starters = lapply(starters, function(f) { m <- nls(f, d, control = tight); report(m, formula = deparse(f), profile = profiled(m)) }),
  counts = report(counts, profile = profiled(counts)), decay = list(tau = best$minimum, deviance = best$objective),
  spline = splinefun(knots, c(2, -1, 0.5, 1), "natural")(d$x)
))
