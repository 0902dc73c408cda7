# The labs of chapters 6 and 7 of James, Witten, Hastie and Tibshirani, An Introduction to Statistical Learning (2021).
source("common.R")
suppressMessages({library(splines); library(leaps); library(glmnet); library(pls); library(gam)})
Hitters <- na.omit(bundled("Hitters")); Wage <- bundled("Wage")
a <- list()

folds <- rep(1:10, length.out = nrow(Hitters))
for (method in c("exhaustive", "forward", "backward")) {
  search <- regsubsets(Salary ~ ., Hitters, nvmax = 19, method = method)
  a[[method]] <- c(summary(search)[c("rss", "adjr2")], list(
    seven = as.list(coef(search, 7)), cp = which.min(summary(search)$cp), bic = which.min(summary(search)$bic)))
}
x <- model.matrix(Salary ~ ., Hitters); y <- Hitters$Salary
errors <- matrix(0, nrow(x), 19)
for (k in 1:10) {
  search <- regsubsets(Salary ~ ., Hitters[folds != k, ], nvmax = 19)
  for (i in 1:19) errors[folds == k, i] <- (y - x[, names(coef(search, i))] %*% coef(search, i))[folds == k]^2
}
a$subset_cv <- colMeans(errors)
grid <- 10^seq(10, -2, length = 100)
a$ridge <- as.numeric(coef(glmnet(x[, -1], y, alpha = 0, lambda = grid, control = list(thresh = 1e-16)))[, 60])
a$lasso <- as.numeric(coef(glmnet(x[, -1], y, lambda = grid, control = list(thresh = 1e-16)))[, 76])
train <- seq(1, nrow(Hitters), 2)
for (method in c("pcr", "plsr")) {
  fit <- get(method)(Salary ~ ., data = Hitters[train, ], scale = TRUE)
  a[[method]] <- list(error = mean((predict(fit, Hitters[-train, ], ncomp = 5) - y[-train])^2),
                      variance = unname(cumsum(explvar(fit))))
}

ages <- data.frame(age = seq(18, 80, 6))
curves <- c("wage ~ poly(age, 4)", "wage ~ poly(age, 4, raw = T)", "wage ~ age + I(age^2) + I(age^3) + I(age^4)",
  "wage ~ cbind(age, age^2, age^3, age^4)", "wage ~ bs(age, knots = c(25, 40, 60))", "wage ~ bs(age, df = 6)",
  "wage ~ ns(age, df = 4)", "wage ~ cut(age, 4)")
a$curves <- sapply(curves, function(f) {
  fit <- lm(as.formula(f), Wage); p <- lapply(predict(fit, se = TRUE)[1:2], head, 8)
  list(coef = unname(coef(fit)), fit = unname(p$fit), se = unname(p$se.fit))
}, simplify = FALSE)
a$degrees <- do.call(anova, lapply(1:5, function(d) lm(wage ~ poly(age, d), Wage)))$F[-1]
rich <- predict(glm(I(wage > 250) ~ poly(age, 4), data = Wage, family = binomial, epsilon = 1e-14), ages, se = TRUE)
a$rich <- list(fit = unname(rich$fit), se = unname(rich$se.fit))
a$spline16 <- predict(smooth.spline(Wage$age, Wage$wage, df = 16, all.knots = TRUE), ages$age)$y
a$loess <- lapply(c(.2, .5), function(span) unname(predict(loess(wage ~ age, Wage, span = span, surface = "direct"), ages)))
a$gam1 <- deviance(lm(wage ~ ns(year, 4) + ns(age, 5) + education, Wage))
m1 <- gam(wage ~ s(age, 5) + education, data = Wage)
m2 <- gam(wage ~ year + s(age, 5) + education, data = Wage)
m3 <- gam(wage ~ s(year, 4) + s(age, 5) + education, data = Wage)
a$gams <- as.list(anova(m1, m2, m3, test = "F")[c("Resid. Dev", "F")])
a$gam_lr <- deviance(gam(I(wage > 250) ~ year + s(age, df = 5) + education, family = binomial, data = Wage,
                         subset = (education != "1. < HS Grad")))
write_answers("labs", a, c("leaps", "glmnet", "pls", "gam"))
