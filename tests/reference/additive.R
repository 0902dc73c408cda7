# mgcv's fits of smooth terms to simulated.csv. Each case records the call that gamlite should make.
source("common.R")
suppressMessages(library(mgcv))
d <- simulated()
rows <- seq(1, nrow(d), by = 40)
tight <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9))

# gamlite's basis for one variable is "cr" unless told otherwise.
for_mgcv <- function(formula) as.formula(gsub("\\bs\\((\\w+), k", "s(\\1, bs='cr', k", formula))
mgcv_family <- function(name, link) {
  make <- switch(name, gamma = Gamma, inverse_gaussian = inverse.gaussian, negative_binomial = nb,
                 tweedie = function(link = "log") Tweedie(1.5, link), get(name))
  if (is.null(link)) make() else do.call(make, list(link = link))
}
fit <- function(formula, family = "gaussian", link = NULL, weights = NULL, criterion = "REML", select = FALSE, ...) {
  do.call(gam, list(for_mgcv(formula), mgcv_family(family, link), quote(d), weights = if (!is.null(weights)) d[[weights]],
                    method = if (criterion == "GCV") "GCV.Cp" else "REML", select = select, control = tight, ...))
}
# gamlite's AIC has glm's likelihood in every fit. mgcv's takes another estimate of these families' dispersion.
glm_aic <- function(m) {
  plain <- switch(m$family$family, Gamma = Gamma(), inverse.gaussian = inverse.gaussian(), return(AIC(m)))
  plain$aic(m$y, 1, fitted(m), m$prior.weights, deviance(m)) + 2 * (attr(logLik(m), "df") - 1)
}
case <- function(formula, ..., r_formula = formula, r_arguments = list()) {
  m <- do.call(fit, c(list(r_formula, ...), r_arguments))
  p <- predict(m, d[rows, ], se.fit = TRUE)
  scales <- unlist(lapply(m$smooth, function(smooth) smooth$S.scale))
  answers <- list(eta = as.vector(p$fit), se = as.vector(p$se.fit), smooths = unname(summary(m)$s.table), dispersion = m$sig2,
                  deviance = deviance(m), aic = glm_aic(m), lam = if (length(scales) == length(m$sp)) I(unname(m$sp / scales)),
                  theta = if (!is.null(m$family$getTheta)) m$family$getTheta(TRUE))
  c(list(formula = formula, arguments = list(...)), lapply(Filter(Negate(is.null), answers), signif, 7))
}

two <- function(response) paste(response, "~ s(x, k=10) + s(hour, bs='cc', k=8) + u + g")
cases <- list(
  cr = case("y ~ s(x, k=12) + s(z, k=6) + s(skewed, k=8) + u"),
  cr_knots = case("y ~ s(x, knots=c(0, 0.2, 0.3, 0.7, 1))", r_formula = "y ~ s(x, k=5)", r_arguments = list(knots = list(x = c(0, 0.2, 0.3, 0.7, 1)))),
  cc = case("y ~ s(hour, bs='cc', k=8) + s(x, bs='cc')"),
  cc_period = case("y ~ s(x, k=10) + s(hour, bs='cc', k=9, period=c(0, 24))", r_formula = "y ~ s(x, k=10) + s(hour, bs='cc', k=9)", r_arguments = list(knots = list(hour = c(0, 24)))),
  ps = case("y ~ s(x, bs='ps', k=15) + s(z, bs='ps') + u"),
  ps_orders = case("y ~ s(x, bs='ps', m=c(1, 1)) + s(hour, bs='ps', k=12, m=c(4, 3))"),
  tp = case("y ~ s(x, bs='tp') + s(hour, bs='tp', k=7, m=3)"),
  tp_first_order = case("y ~ s(x, bs='tp', m=1) + u"),
  tp_two = case("y ~ s(x, z) + u"),
  tp_three = case("y ~ s(x, z, u, k=50)"),
  re_few = case("y ~ s(x, k=10) + s(g, bs='re')"),
  re_many = case("y ~ s(x, k=10) + s(site, bs='re') + u"),
  re_crossed = case("y ~ s(x, k=10) + s(site, bs='re') + s(g, bs='re') + s(g, h, bs='re')"),
  re_cells = case("y ~ s(x, k=10) + s(site, h, bs='re')"),
  re_slopes = case("y ~ s(x, k=10) + s(site, bs='re') + s(u, g, bs='re')"),
  re_by = case("y ~ h + s(x, k=10) + s(site, bs='re', by=h)"),
  re_and_cyclic = case("y ~ s(hour, bs='cc') + s(site, bs='re') + s(g, bs='re') + x"),
  re_binary = case("hit ~ s(x, k=10) + s(site, bs='re')", family = "binomial"),
  te = case("y ~ te(x, z) + u"),
  te_mixed = case("y ~ te(x, hour, bs=c('ps', 'cc'), k=c(7, 5))"),
  te_thin = case("y ~ te(x, z, bs=c('tp', 'cr'), k=c(6, 4))"),
  te_three = case("y ~ te(x, z, hour, k=c(5, 3, 4))"),
  te_period = case("y ~ te(hour, x, bs=c('cc', 'cr'), period=24)", r_formula = "y ~ te(hour, x, bs=c('cc', 'cr'))", r_arguments = list(knots = list(hour = c(0, 24)))),
  ti = case("y ~ s(x, k=10) + s(hour, bs='cc') + ti(x, hour, bs=c('cr', 'cc'))"),
  ti_mixed = case("y ~ ti(x, k=8) + ti(u) + ti(x, u, bs=c('ps', 'tp'))"),
  by_factor = case("y ~ g + s(x, k=8, by=g)"),
  by_number = case("y ~ s(x, k=8) + s(z, k=6, by=u)"),
  by_tensor = case("y ~ h + te(x, z, by=h, k=4)"),
  by_cyclic = case("count ~ h + s(x, k=8) + s(hour, bs='cc', k=6, by=h)", family = "poisson"),
  select = case("y ~ s(x, k=10) + s(u, k=8) + s(skewed, k=6)", select = TRUE),
  select_mixed = case("hit ~ te(x, z) + s(u, bs='tp') + s(hour, bs='ps')", family = "binomial", select = TRUE),
  unpenalised = case("y ~ s(x, k=7, fx=TRUE) + s(z, k=8)"),
  line_and_smooth = case("y ~ x + s(x, k=10)"),
  smooth_and_tensor = case("y ~ s(x, k=10) + te(x, z)"),
  smooth_and_by = case("y ~ h + s(x, k=10) + s(x, k=6, by=h)"),
  no_intercept = case("y ~ 0 + g + s(x, k=10)"),
  weights = case(two("y"), weights = "w"),
  gaussian_log = case(two("amount"), link = "log"),
  logit = case(two("hit"), family = "binomial"),
  probit = case(two("hit"), family = "binomial", link = "probit"),
  cloglog = case(two("cbind(successes, trials - successes)"), family = "binomial", link = "cloglog"),
  quasibinomial = case(two("cbind(successes, trials - successes)"), family = "quasibinomial"),
  poisson_offset = case(paste(two("count"), "+ offset(log(w))"), family = "poisson"),
  poisson_sqrt = case(two("successes"), family = "poisson", link = "sqrt"),
  quasipoisson = case(two("count"), family = "quasipoisson", weights = "w"),
  negative_binomial = case(paste(two("count"), "+ offset(log(w))"), family = "negative_binomial"),
  negative_binomial_re = case("count ~ s(x, k=10) + s(site, bs='re')", family = "negative_binomial", weights = "w"),
  gamma = case(two("amount"), family = "gamma"),
  gamma_log = case(two("amount"), family = "gamma", link = "log", weights = "w"),
  gamma_identity = case(two("amount"), family = "gamma", link = "identity"),
  inverse_gaussian = case(two("amount"), family = "inverse_gaussian", link = "log"),
  tweedie = case(two("claim"), family = "tweedie"),
  gcv = case("y ~ s(x, k=7) + s(z, k=10) + s(hour, bs='cc') + s(site, bs='re')", criterion = "GCV", weights = "w"),
  gcv_tensor = case("y ~ te(x, z) + u", criterion = "GCV"),
  gcv_gamma = case(two("amount"), family = "gamma", link = "log", criterion = "GCV"),
  ubre_poisson = case(two("count"), family = "poisson", criterion = "GCV"),
  ubre_probit = case(two("hit"), family = "binomial", link = "probit", criterion = "GCV")
)

nested <- function(small, large, family) {
  table <- anova(fit(small, family), fit(large, family), test = if (family == "gaussian") "F" else "Chisq")
  list(formulas = c(small, large), family = family, df_resid = table[, 1], change = table$Deviance[2], pvalue = table[2, ncol(table)])
}
tables <- list(
  nested("y ~ s(x, k=10) + z", "y ~ s(x, k=10) + s(z, k=10) + h", "gaussian"),
  nested("hit ~ s(x, k=10)", "hit ~ s(x, k=10) + s(hour, bs='cc')", "binomial"),
  nested("count ~ s(x, k=10) + s(z, k=10)", "count ~ s(x, k=10) + s(z, k=10) + ti(x, z)", "poisson")
)

overlapping <- "y ~ s(x, k=8) + s(q, k=8) + te(z, u, k=4)"
d$q <- d$x^2 + 0.3 * d$z
concurvities <- list(formula = overlapping, table = unname(t(concurvity(fit(overlapping)))))

# More than 2,000 points are thinned at random. `spread` is how much mgcv's own fit moves with its seed.
i <- 1:5000
many <- data.frame(x = (i * sqrt(2)) %% 1, z = (i * sqrt(3)) %% 1)
many$y <- with(many, sin(7 * x) * z + (i^2 * sqrt(5)) %% 1)
thinned <- lapply(c("y ~ s(x, bs='tp')", "y ~ s(x, z)"), function(formula) {
  p <- lapply(1:4, function(seed) {
    seeded <- as.formula(sub(")$", sprintf(", xt=list(seed=%d))", seed), formula))
    predict(gam(seeded, data = many, method = "REML"), many[1:20, ], se.fit = TRUE)
  })
  etas <- sapply(p, `[[`, "fit")
  list(formula = formula, eta = signif(unname(rowMeans(etas)), 7), spread = sqrt(mean(apply(etas, 1, var))), se = signif(as.vector(p[[1]]$se.fit), 7))
})

p <- predict(fit("y ~ g + s(x, k=8, by=g) + s(z, k=6, by=u) + te(hour, w)"), d[rows, ], type = "terms", se.fit = TRUE)
terms <- lapply(p[c("fit", "se.fit")], function(values) signif(unname(cbind(rowSums(values[, 2:4]), values[, 5:6])), 7))

d$g <- as.ordered(d$g)
differences <- list(formula = "y ~ g + s(x, k=8) + s(x, k=8, by=g)")
differences <- c(differences, with(fit(differences$formula), list(eta = signif(unname(fitted.values[rows]), 7), edf = sum(edf))))

write_answers("additive", c(cases, list(ordered = differences, anova = tables, concurvity = concurvities, thinned = thinned, terms = terms)), "mgcv")
