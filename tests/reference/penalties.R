source("common.R")
suppressMessages({
  library(glmnet)
  library(grpreg)
  library(pls)
  library(splines)
})
answers <- list()

# The group lasso on Wage, with a factor, a basis and single columns.
d <- bundled("Wage")[1:600, ]
x <- model.matrix(~ ns(age, 4) + education + jobclass + year + health:age, d)
group <- attr(x, "assign")[-1]
responses <- list(gaussian = d$logwage, binomial = as.numeric(d$wage > 110), poisson = round(d$wage / 50))
lam <- c(0.05, 0.02, 0.005, 0.001)
grouped <- function(...) unname(t(coef(grpreg(x[, -1], group = group, lambda = lam, eps = 1e-13, max.iter = 1e8, ...))))
for (family in names(responses)) {
  y <- responses[[family]]
  answers[[paste0("group_", family)]] <- list(
    lasso = grouped(y = y, family = family),
    shares = grouped(y = y, family = family, group.multiplier = sqrt(c(table(group))) * c(1, 3, 1, 0.5, 1)),
    first = grpreg(x[, -1], y, group, family = family)$lambda[1]
  )
  # grpreg's ridge part comes out times a bound on the variance: 1, or 1/4 if binomial. For Poisson it is no constant.
  if (family != "poisson") answers[[paste0("group_", family)]]$net <- grouped(y = y, family = family, alpha = 0.6)
}

# Shares, bounds and held-out predictions on Hitters. glmnet rescales the shares to a mean of 1.
h <- na.omit(bundled("Hitters"))
x <- model.matrix(Salary ~ ., h)[, -1]
shares <- ifelse(colnames(x) == "Hits", 4, ifelse(colnames(x) == "Years", 0.25, 1))
w <- 1 + (seq_len(nrow(h)) - 1) %% 4
fold <- (seq_len(nrow(h)) - 1) %% 5 + 1
responses <- list(gaussian = log(h$Salary), binomial = as.numeric(h$Salary > 400), poisson = round(h$Salary / 100))
tight <- function(f, ...) f(x, ..., weights = w, control = list(thresh = 1e-18, maxit = 1e9))
steps <- function(...) unname(t(as.matrix(coef(tight(glmnet, ...)))))
for (family in names(responses)) {
  y <- responses[[family]]
  own <- list(
    shares = steps(y, family = family, lambda = lam * mean(shares), penalty.factor = shares),
    nonnegative = steps(y, family = family, lambda = lam, lower.limits = 0),
    held_out = unname(tight(cv.glmnet, y, family = family, offset = w / 10, lambda = lam, foldid = fold, keep = TRUE)$fit.preval[1:10, ])
  )
  if (family != "gaussian") {
    own$net <- steps(y, family = family, lambda = lam * mean(shares), penalty.factor = shares, alpha = 0.3, lower.limits = 0)
    own$ridge <- steps(y, family = family, lambda = lam * mean(shares), penalty.factor = shares, alpha = 0)
  }
  answers[[family]] <- own
}

# Several responses.
for (name in c("plsr", "pcr")) {
  fit <- get(name)(
    cbind(Runs, RBI, HmRun) ~ AtBat + Hits + Walks + Years + CHits + CHmRun + Division, data = h, ncomp = 5, scale = TRUE,
    validation = "CV", segments = split(seq_len(nrow(h)), fold)
  )
  answers[[name]] <- list(
    predicted = unname(predict(fit, h[1:5, ], ncomp = 3)[, , 1]), held_out = unname(fit$validation$pred[1:5, , 3]),
    press = unname(t(fit$validation$PRESS)), scores = unname(unclass(scores(fit))[1:5, ]), x_variance = unname(cumsum(explvar(fit)) / 100)
  )
}

write_answers("penalties", answers, c("glmnet", "grpreg", "pls"))
