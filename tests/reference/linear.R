# lm, glm and glm.nb: every statistic, for every family and link.
source("common.R")
library(splines)
d <- simulated()
d$exposure <- d$z / 20
d$share <- d$successes / d$trials
d$repeats <- d$hour %% 3 + 1
d$amount <- d$amount / 3
rows <- c(1, 2, 200, 400)
tight <- glm.control(1e-15, 500)

statistics <- function(m) {
  s <- summary(m)
  is_estimated <- !grepl("^(binomial|poisson|Negative)", family(m)$family)
  test <- if (is_estimated) "F" else "Chisq"
  p <- predict(m, d[rows, ], se.fit = TRUE)
  added <- suppressWarnings(anova(m, test = test))
  dropped <- drop1(m, test = test)
  at <- function(values) unname(values[rows])
  information <- c(logLik(m), AIC(m), BIC(m))
  if (grepl("Tweedie", family(m)$family)) {
    # At the best dispersion, which counts as a parameter.
    likelihood <- function(phi) sum(m$prior.weights * mapply(function(y, mu) mgcv::ldTweedie(y, mu, 1.5, phi)[1], m$y, fitted(m)))
    best <- optimize(likelihood, c(0.5, 5), maximum = TRUE, tol = 1e-9)$objective
    information <- c(best, -2 * best + c(2, log(nobs(m))) * (m$rank + 1))
  }
  list(
    coefficients = unname(coef(s)), scalars = c(nobs(m), df.residual(m), deviance(m), m$null.deviance, s$dispersion),
    information = information, theta = m$theta, link = unname(cbind(p$fit, p$se.fit)),
    mean = unname(do.call(cbind, predict(m, d[rows, ], type = "response", se.fit = TRUE)[1:2])), hat = at(hatvalues(m)),
    residuals = sapply(c("deviance", "pearson", "response", "working"), function(type) at(resid(m, type)), simplify = FALSE),
    added = unname(as.matrix(added[c(3, 4, 1, 2, ncol(added))])), dropped = unname(as.matrix(dropped[-1, c(1, 2, ncol(dropped))]))
  )
}

fit <- function(family, link, formula, weights = NULL) {
  d$prior <- if (is.null(weights)) rep(1, nrow(d)) else d[[weights]]
  f <- as.formula(formula)
  if (family == "negative_binomial") {
    m <- do.call(MASS::glm.nb, list(f, d, weights = quote(prior), link = link, control = glm.control(1e-13, 500),
                                    mustart = rep(4, nrow(d))))
    m$control <- tight
  } else {
    name <- switch(family, gamma = "Gamma", inverse_gaussian = "inverse.gaussian", family)
    made <- if (family == "tweedie") mgcv::Tweedie(1.5, link) else do.call(name, list(if (link == "inverse_squared") "1/mu^2" else link))
    d$first <- mean(if (grepl("binomial", family)) d$share else model.response(model.frame(f, d)))
    m <- do.call(glm, list(f, made, d, weights = quote(prior), mustart = quote(first), control = tight))
  }
  c(list(family = family, link_name = link, formula = formula, weights = weights), statistics(m))
}

links <- list(
  gaussian = c("identity", "log", "inverse", "sqrt"), binomial = c("logit", "probit", "cloglog", "cauchit", "log", "identity"),
  poisson = c("log", "identity", "sqrt"), gamma = c("inverse", "log", "identity", "sqrt"),
  inverse_gaussian = c("inverse_squared", "inverse", "log", "identity"), quasibinomial = "logit", quasipoisson = "log",
  negative_binomial = c("log", "identity", "sqrt"), tweedie = c("log", "identity", "sqrt", "inverse")
)
response <- c(gaussian = "amount", binomial = "cbind(successes, trials - successes)", poisson = "count", gamma = "amount",
              inverse_gaussian = "amount", quasibinomial = "cbind(successes, trials - successes)", quasipoisson = "count",
              negative_binomial = "count", tweedie = "claim")
glms <- list()
for (family in names(links)) {
  add <- function(link, right, ...) glms[[length(glms) + 1]] <<- suppressWarnings(fit(family, link, paste(response[family], "~", right), ...))
  for (link in links[[family]]) add(link, "z + g")
  link <- if (grepl("binomial$", family) && family != "negative_binomial") "logit" else "log"
  add(link, "ns(x, 2) * h + offset(exposure)", "repeats")
  # Without an intercept, R's own refits of the negative binomial diverge.
  if (family != "negative_binomial") add(link, "0 + u + h + offset(exposure)")
}
for (case in list(list("hit ~ x + g"), list("hit ~ x + g", "repeats"), list("h ~ x + u"), list("share ~ x + g", "trials"))) {
  glms[[length(glms) + 1]] <- do.call(fit, c(list("binomial", "logit"), case))
}

least_squares <- function(formula, weights = NULL) {
  d$prior <- if (is.null(weights)) rep(1, nrow(d)) else d[[weights]]
  m <- do.call(lm, list(as.formula(formula), d, weights = quote(prior)))
  s <- summary(m)
  h <- hatvalues(m)
  list(formula = formula, weights = weights, coefficients = unname(coef(s)), covariance = unname(vcov(m, complete = FALSE)),
       scalars = c(s$r.squared, s$adj.r.squared, s$sigma^2, logLik(m), AIC(m), BIC(m), weighted.mean((resid(m) / (1 - h))^2, d$prior)),
       bounds = unname(confint(m, level = 0.9)), terms = unname(predict(m, type = "terms")[rows, , drop = FALSE]),
       confidence = unname(predict(m, d[rows, ], interval = "confidence")),
       prediction = unname(predict(m, d[rows, ], interval = "prediction", level = 0.8, weights = 1:4)),
       added = unname(as.matrix(head(anova(m), -1)[c(1, 2, 4, 5)])),
       dropped = unname(as.matrix(drop1(m, test = "F")[-1, c(1, 2, 5, 6)])))
}
lms <- suppressWarnings(list(
  least_squares("y ~ poly(x, 3) + g * u"), least_squares("y ~ bs(x, 4) + g/z", "w"), least_squares("y ~ 0 + x + h", "w"),
  least_squares("y ~ x + I(2 * x + 1) + g + I(g == 'b') + z"), least_squares("y ~ g:h + x")
))

between <- function(family, response, test) {
  fits <- lapply(c("x", "x + g", "poly(x, 3) + g * u", "x * h")[c(1, 2, 3, 1)], function(right) {
    glm(reformulate(right, response), family, d, weights = repeats, control = tight)
  })
  table <- do.call(anova, c(fits, test = test))
  unname(as.matrix(table[c(1:4, ncol(table))]))
}
nested <- list(gaussian = between(gaussian, "y", "F"), binomial = between(binomial, "hit", "Chisq"),
               quasipoisson = between(quasipoisson, "count", "F"), gamma = between(Gamma, "amount", "F"))
thetas <- anova(MASS::glm.nb(count ~ x, d, control = tight), MASS::glm.nb(count ~ x + g, d, control = tight))

grid <- expand.grid(y = c(0, 1e-3, 0.7, 30), mu = c(0.5, 20), power = c(1.05, 1.5, 1.95), dispersion = c(0.01, 1, 10))
grid$density <- mapply(function(...) mgcv::ldTweedie(...)[1], y = grid$y, mu = grid$mu, p = grid$power, phi = grid$dispersion)

write_answers("linear", list(glm = glms, lm = lms, nested = nested, thetas = unlist(thetas[2, 6:8], use.names = FALSE),
                             tweedie = unname(as.matrix(grid))), c("MASS", "mgcv"))
