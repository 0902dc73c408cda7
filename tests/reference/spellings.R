# mgcv's further bases and arguments, and R's factor functions, on simulated.csv.
source("common.R")
suppressMessages(library(mgcv))
d <- simulated()
rows <- seq(1, nrow(d), by = 40)
tight <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9))

case <- function(formula, r_formula = formula, family = "gaussian", gamma = 1, ...) {
  m <- gam(as.formula(r_formula), get(family), d, method = if (gamma == 1) "REML" else "GCV.Cp", gamma = gamma, control = tight, ...)
  p <- predict(m, d[rows, ], se.fit = TRUE)
  answers <- list(eta = as.vector(p$fit), se = as.vector(p$se.fit), edf = sum(m$edf), intercept = coef(m)[[1]])
  c(list(formula = formula, family = family, gamma = gamma), lapply(answers, signif, 7))
}
# Rounding decides which of two lines "cs" penalises more. This takes the first k at which R chooses as gamlite does.
agreeing_k <- function(variables, from) {
  agrees <- function(k) all(sapply(variables, function(name) {
    S <- smoothCon(do.call(s, list(as.name(name), bs = "cs", k = k)), d)[[1]]$S[[1]]
    abs(eigen(S)$vectors[1, k]) < 1e-8
  }))
  Find(agrees, from:30)
}
cs <- function(formula, variable, from) case(sprintf(formula, agreeing_k(variable, from)))
day <- list(hour = c(0, 24))

smooths <- list(
  cs = cs("y ~ s(x, bs='cs', k=%d) + u", "x", 8),
  cs_weak = cs("y ~ s(x, bs='cr') + s(skewed, bs='cs', k=%d, sp=30)", "skewed", 5),
  cs_tensor = cs("y ~ te(x, z, bs=c('cs', 'cr'), k=c(%d, 4))", "x", 5),
  cs_interaction = cs("y ~ ti(x) + ti(x, z, bs=c('cs', 'cr'), k=c(%d, 4), sp=c(1, 2))", "x", 5),
  ts = case("y ~ s(x, bs='ts') + s(z, bs='ts', k=6) + s(skewed, bs='ts', sp=5)"),
  ts_two = case("count ~ s(hour, u, bs='ts', k=20)", family = "poisson"),
  ts_by = case("y ~ h + s(x, bs='ts', by=h)"),
  ts_tensor = case("y ~ te(x, z, bs='ts')"),
  cp = case("y ~ s(x, bs='cp') + u"),
  cp_period = case("y ~ s(hour, bs='cp', m=c(1, 1), period=24)", "y ~ s(hour, bs='cp', m=c(1, 1))", knots = day),
  cp_knots = case("y ~ s(hour, bs='cp', k=5, knots=c(0, 2, 8, 12, 20, 24))", "y ~ s(hour, bs='cp', k=5)", knots = list(hour = c(0, 2, 8, 12, 20, 24))),
  cp_tensor = case("y ~ te(x, hour, bs=c('cr', 'cp'), period=c(0, 24))", "y ~ te(x, hour, bs=c('cr', 'cp'))", knots = day),
  ps_ends = case("y ~ s(x, bs='ps', knots=c(-1, 1))", "y ~ s(x, bs='ps')", knots = list(x = c(-1, 1))),
  bs = case("y ~ s(x, bs='bs') + s(z, bs='bs', m=c(2, 1), k=6) + s(hour, bs='bs', m=c(1, 0))"),
  ad = case("y ~ s(x, bs='ad', m=4) + u"),
  ad_default = case("y ~ s(x, bs='ad', sp=c(1, 0.1, 3, 10, 1000))"),
  ad_small = case("count ~ s(x, bs='ad', k=15, m=3) + s(hour, bs='ad', k=10, m=2)", family = "poisson"),
  ad_fixed = case("y ~ s(x, bs='ad', k=20, m=4, sp=c(0.1, 10, 1, 100))"),
  first_order = case("y ~ s(x, bs='tp') + s(x, by=g, m=1) + g"),
  radial = case("y ~ x + s(x, m=c(2, 0))"),
  tp_knots = case("y ~ s(x, bs='tp', k=6, knots=(0:9)^2 / 81)", "y ~ s(x, k=6)", knots = list(x = (0:9)^2 / 81)),
  sp = case("y ~ s(x, sp=0.5) + s(z, bs='cr', sp=20) + s(hour, bs='cc', sp=100) + s(u, bs='ps', sp=3)"),
  sp_beside_estimated = case("count ~ s(x, z, sp=2) + s(hour, bs='cp', sp=-1)", family = "poisson"),
  sp_by = case("y ~ s(x, by=u, bs='cr', sp=40) + s(site, bs='re', sp=3) + s(g, z, bs='re', sp=50)"),
  sp_tensor = case("y ~ te(x, z, bs=c('cr', 'ps'), sp=c(1, 20)) + ti(u, hour, sp=c(3, 0.5))"),
  d = case("y ~ te(hour, u, x, d=c(2, 1), k=c(10, 4))"),
  d_interaction = case("y ~ ti(hour, x, z, d=c(1, 2), k=c(4, 10), sp=c(1, 1))"),
  mc = case("y ~ ti(z) + ti(z, x, mc=c(0, 1))"),
  m_tensor = case("y ~ te(x, z, bs=c('ps', 'tp'), m=list(c(2, 1), 1))"),
  fx_margin = case("y ~ te(x, z, k=c(6, 3), fx=c(FALSE, TRUE))"),
  periods = case("y ~ te(hour, x, bs='cc', period=[[0, 24], [0, 1]])", "y ~ te(hour, x, bs='cc')", knots = c(day, list(x = c(0, 1)))),
  one_period = case("y ~ te(x, hour, period=[None, 24])", "y ~ te(x, hour, bs=c('cr', 'cc'))", knots = day),
  gp = case("y ~ s(x, bs='gp') + s(z, u, bs='gp', m=c(2, 1, 1.5))"),
  gp_kernels = case("y ~ s(x, bs='gp', m=c(-1, 0.5), k=8) + s(z, bs='gp', m=4, k=6) + s(hour, bs='gp', m=c(5, 3), sp=0.1)"),
  gp_tensor = case("count ~ te(hour, u, x, d=c(2, 1), bs='gp', k=c(8, 4))", family = "poisson"),
  ds = case("y ~ s(hour, u, bs='ds') + s(x, bs='ds')"),
  ds_first_order = case("y ~ h + s(x, z, bs='ds', m=c(1, 0.5), k=12, by=h)"),
  ds_tensor = case("y ~ te(hour, u, x, d=c(2, 1), bs=c('ds', 'cr'), m=list(c(1, 0.5), NULL), k=c(8, 4))", "y ~ te(hour, u, x, d=c(2, 1), bs=c('ds', 'cr'), m=list(c(1, 0.5), 2), k=c(8, 4))"),
  sos = case("y ~ s(I(160 * x - 80), I(15 * hour), bs='sos')"),
  surface_knots = case("y ~ s(x, z, k=6, knots=list(c(0, 0, 1, 1, 0.5, 0.2, 0.7), c(0, 1, 0, 1, 0.5, 0.6, 0.3)))", "y ~ s(x, z, k=6)", knots = list(x = c(0, 0, 1, 1, 0.5, 0.2, 0.7), z = c(0, 1, 0, 1, 0.5, 0.6, 0.3))),
  fs_first_order = case("y ~ s(x, m=2) + s(x, site, bs='fs', m=1, k=5)"),
  t2 = case("y ~ t2(x, hour, bs=c('tp', 'cc')) + t2(z, u, bs='tp', k=4)"),
  t2_full = case("count ~ t2(x, z, bs='tp', k=4, full=TRUE)", family = "poisson"),
  by_ordered_alone = case("y ~ s(x, bs='cr', by=ordered(u > 0))"),
  gamma = case("y ~ s(x, bs='ts') + s(z, bs='cr', sp=5)", gamma = 1.4),
  gamma_counts = case("count ~ s(x, bs='cr') + s(z, bs='cr')", family = "poisson", gamma = 3),
  pc = case("y ~ s(x, bs='cr', pc=0.3) + te(z, u, pc=c(0.5, 0))"),
  by_interaction = case("y ~ g * h + s(x, bs='cr', k=6, by=interaction(g, h))"),
  by_ordered = case("y ~ g + s(x, bs='cr') + s(x, bs='cr', k=5, by=ordered(g), sp=2)")
)
linear <- sapply(c(
  "y ~ interaction(g, h)", "y ~ interaction(h, hour > 12, g, lex.order=TRUE)", "y ~ factor(g:h)", "y ~ ordered(g) * x",
  "y ~ ordered(trials %% 3, levels=c(2, 0, 1))", "y ~ factor(g, ordered=TRUE)", "y ~ C(g, base=2)",
  "y ~ C(g, , 1)", "y ~ C(ordered(g), , 1) * x", "y ~ C(site, contr.helmert, how.many=3)", "y ~ 0 + C(g, contr.sum, 1)"
), function(formula) unname(coef(lm(as.formula(formula), d))), simplify = FALSE)
estimates <- function(m) list(params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)))))
exact <- list(epsilon = 1e-14, maxit = 100)
powers <- list(
  poisson = estimates(glm(count ~ x + g, poisson(power(1 / 3)), d, control = exact)),
  gamma = estimates(glm(amount ~ x + g, Gamma(power(1 / 3)), d, control = exact))
)
power_smooth <- gam(claim ~ s(x, bs = "cr"), Tweedie(1.5, power(0.1)), d, method = "REML", control = tight)
powers$smooth <- unname(fitted(power_smooth)[rows])

doses <- data.frame(dose = rep(c(2, 5), 12), time = (1:24)^2 / 24)
doses$level <- round(with(doses, SSfol(dose, time, -2.5, 0.4, -3)) * (1 + 0.05 * sin(1:24 * 2)), 3)
curves <- list(
  doses = as.list(doses),
  first_order = estimates(nls(level ~ SSfol(dose, time, lKe, lKa, lCl), doses, control = list(tol = 1e-7))),
  no_start = estimates(suppressWarnings(nls(amount ~ a * exp(b * x), d, control = list(tol = 1e-7))))
)
write_answers("spellings", list(smooths = smooths, linear = linear, powers = powers, curves = curves), "mgcv")
