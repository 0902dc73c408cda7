# Ordinal and multinomial responses, dispersion formulas and excess zeros.
source("common.R")
suppressMessages({ library(ordinal); library(nnet); library(glmmTMB); library(pscl); library(emmeans); library(mgcv) })
d <- transform(simulated(), grade = cut(y, c(-9, -0.3, 0.6, 1.4, 9), labels = FALSE), sparse = count * hit,
               share = amount / (amount + 4), wild = y + u^3 / 4)
d$level <- ordered(d$grade)
rows <- d[1:6, ]
se <- function(m) sqrt(diag(vcov(m)))
answers <- list()

for (link in c("logit", "probit", "cloglog")) {
  m <- clm(level ~ x * h + g + offset(z), data = d, weights = trials, link = link, gradTol = 1e-10)
  p <- predict(m, rows[c("x", "h", "g", "z")], se.fit = TRUE, interval = TRUE)
  answers[[paste("ordinal", link)]] <- list(params = m$beta, thresholds = m$alpha, se = se(m), llf = c(logLik(m)), band = p)
}
m <- clm(level ~ x + h + g, data = d, gradTol = 1e-10)
answers$`ordinal effects` <- list(
  means = summary(emmeans(m, ~ level | g, mode = "prob"))[c("prob", "SE")],
  drop = drop1(m, test = "Chisq")$LRT[-1], profile = confint(m),
  robust = sqrt(diag(sandwich::sandwich(MASS::polr(level ~ x + h + g, d, Hess = TRUE, control = list(reltol = 1e-14)))))[1:4])
m <- clmm(level ~ x + g + (1 | site), data = d, control = clmm.control(gradTol = 1e-9))
answers$`ordinal mixed` <- list(params = m$beta, se = se(m)[4:6], sd = m$ST$site[1], llf = c(logLik(m)))

m <- nnet::multinom(factor(grade) ~ x + h + g, d, trace = FALSE, reltol = 1e-15, maxit = 2000, Hess = TRUE)
pair <- function(table) table[c("estimate", "std.error")]
answers$multinomial <- list(
  params = c(t(coef(m))), se = se(m), aic = AIC(m), anova = car::Anova(m)[[1]],
  means = pair(marginaleffects::avg_predictions(m, variables = "h")),
  slopes = pair(marginaleffects::avg_slopes(m, variables = "x")))

by_tmb <- function(formula, family, ...) {
  m <- glmmTMB(formula, d, family, ...)
  all <- sqrt(diag(vcov(m, full = TRUE)))
  list(mean = fixef(m)$cond, dispersion = fixef(m)$disp, zero = fixef(m)$zi, llf = c(logLik(m)), aic = AIC(m),
       se = all[seq_along(fixef(m)$cond)], band = predict(m, rows, type = "response", se.fit = TRUE))
}
answers$gaussian <- by_tmb(y ~ x + g, gaussian, dispformula = ~ w + h)
answers$`gaussian mixed` <- by_tmb(y ~ x + g + (x | site), gaussian, dispformula = ~ w + h)
answers$gamma <- by_tmb(amount ~ x + g, Gamma("log"), dispformula = ~ w + h)
answers$beta <- by_tmb(share ~ x + g, beta_family("probit"), dispformula = ~ w + h)
answers$student_t <- by_tmb(wild ~ x + g, t_family, dispformula = ~ w + h)
answers$negative_binomial <- by_tmb(count ~ x + g + offset(log(w)), nbinom2, dispformula = ~ w + h)
answers$`poisson zero` <- by_tmb(sparse ~ x + g + (1 | site), poisson, ziformula = ~ x + (1 | hour))
answers$`all three` <- by_tmb(sparse ~ x + g, nbinom2, dispformula = ~ h, ziformula = ~ x)

m <- zeroinfl(sparse ~ x + g | x, d, reltol = 1e-15)
answers$`zero effects` <- list(
  means = summary(emmeans(m, "g"))[c("emmean", "SE")], pearson = residuals(m, "pearson")[1:6],
  robust = sqrt(diag(sandwich::sandwich(m))),
  clustered = sqrt(diag(sandwich::vcovCL(m, cluster = d$site, type = "HC0"))))

m <- gam(list(y ~ s(x, bs = "cr", k = 8) + g, ~ s(w, bs = "cr", k = 6)), gaulss(b = 0), d)
answers$smooths <- list(edf = summary(m)$edf, chi = summary(m)$chi.sq, se = predict(m, rows, se.fit = TRUE)$se.fit)

write_answers("several", answers, c("ordinal", "nnet", "glmmTMB", "pscl", "emmeans", "marginaleffects", "mgcv", "sandwich", "car"))
