source("common.R")
suppressMessages(library(gam))
d <- simulated()
new <- data.frame(x = c(-0.1, 0.02, 0.31, 0.77, 1.05), z = c(0.5, 0.1, 0.9, 0.4, 0.6), u = c(0, 1, -1, 2, 0.5),
                  skewed = c(0.1, 0.5, 1, 6, 30), hour = c(0, 5.5, 12, 17, 23), w = c(1, 1.5, 2, 2.5, 3))
every <- seq(1, nrow(d), 20)

local <- function(formula, span, degree, weighted = FALSE, robust = FALSE) {
  d$prior <- if (weighted) d$w else 1
  m <- loess(as.formula(formula), d, weights = prior, span = span, degree = degree, surface = "direct", statistics = "exact",
             family = if (robust) "symmetric" else "gaussian")
  p <- predict(m, new, se = TRUE)
  list(formula = formula, span = span, degree = degree, weighted = weighted, robust = robust, fitted = fitted(m)[every],
       trace = m$trace.hat, delta = m$one.delta, sigma = m$s, predicted = predict(m, new), se = p$se.fit)
}
spans <- anova(loess(y ~ x, d, span = 0.9, surface = "direct", statistics = "exact"),
               loess(y ~ x, d, span = 0.3, surface = "direct", statistics = "exact"))

spline <- function(x, arguments, ...) {
  m <- smooth.spline(d[[x]], d$y, all.knots = TRUE, ..., control.spar = list(low = -1.5, high = 3, tol = 1e-8))
  list(x = x, arguments = arguments, predicted = predict(m, new[[x]])$y, df = m$df)
}

additive <- function(formula, family = "gaussian", weighted = FALSE) {
  d$prior <- if (weighted) d$w else 1
  m <- gam(as.formula(formula), family, d, weights = prior, control = gam.control(bf.epsilon = 1e-10, bf.maxit = 200))
  p <- summary(m)$anova[, 3]
  list(formula = formula, family = family, weighted = weighted, eta = m$additive.predictors[every], deviance = deviance(m),
       df_resid = m$df.residual, nonlinear = I(p[!is.na(p)]))
}

write_answers("smoothers", list(
  new = as.list(new),
  loess = list(
    local("y ~ x", 0.75, 2), local("y ~ x", 0.1, 1), local("y ~ x", 0.2, 0), local("y ~ x", 2, 2), local("y ~ skewed", 0.3, 2),
    local("y ~ hour", 0.35, 2), local("y ~ x", 0.4, 2, weighted = TRUE), local("y ~ x + z", 0.4, 2), local("y ~ x + z", 1.5, 1),
    local("y ~ x + u + hour", 0.5, 1), local("y ~ x + z + u + skewed", 0.8, 2, weighted = TRUE),
    local("claim ~ x", 0.5, 2, robust = TRUE), local("claim ~ x + z", 0.6, 1, weighted = TRUE, robust = TRUE)),
  spans = list(statistic = spans[2, 3], pvalue = spans[2, 4]),
  splines = list(
    spline("x", list(df = 7), df = 7), spline("x", list(df = 40), df = 40), spline("skewed", list(df = 5), df = 5),
    spline("hour", list(df = 9, weights = "w"), df = 9, w = d$w), spline("x", list(criterion = "GCV")),
    spline("hour", list(criterion = "GCV")), spline("x", list(criterion = "LOOCV"), cv = TRUE),
    spline("x", list(lam = 0.01), lambda = 0.01 / diff(range(d$x))^3)),
  additive = list(
    additive("y ~ lo(x, span = 0.3) + lo(z, span = 0.6, degree = 2) + u + g"),
    additive("y ~ lo(x, span = 0.4) + s(u, 3) + s(hour, 5)", weighted = TRUE),
    additive("y ~ lo(x, z, span = 0.4) + u"),
    additive("hit ~ lo(x, span = 0.5) + s(z, 3) + g", "binomial"),
    additive("count ~ lo(x, span = 0.4) + lo(u) + offset(log(w))", "poisson"))
), "gam")
