source("common.R")
suppressMessages(library(glmnet))

# Hitters, with weights, an offset, a binary and a count response. `wide` has more columns than rows.
d <- na.omit(bundled("Hitters"))
n <- nrow(d)
x <- model.matrix(Salary ~ ., d)[, -1]
y <- log(d$Salary)
w <- 1 + (seq_len(n) - 1) %% 4
offset <- ((seq_len(n) - 1) %% 7) / 10
fold <- (seq_len(n) - 1) %% 5 + 1
responses <- list(gaussian = y, binomial = as.numeric(d$Salary > 400), poisson = round(d$Salary / 100))
wide <- model.matrix(Salary ~ (AtBat + Hits + HmRun + Runs + RBI + Walks + Years + CHits + PutOuts + Errors)^2, d[1:30, ])[, -1]
tight <- function(f, ...) f(..., control = list(thresh = 1e-18, maxit = 1e9))
steps <- function(fit) unname(t(as.matrix(coef(fit))))
lam <- c(0.2, 0.05, 0.01, 0.002)
answers <- list()

for (family in names(responses)) {
  r <- responses[[family]]
  cv <- tight(cv.glmnet, x, r, family = family, weights = w, offset = offset, lambda = lam, foldid = fold, keep = TRUE)
  if (family == "binomial") {
    # cv.glmnet clips held-out probabilities at 1e-5. This is the deviance itself.
    errors <- rowsum(-2 * w * plogis((2 * r - 1) * cv$fit.preval, log.p = TRUE), fold) / c(rowsum(w, fold))
    cv$cvm <- unname(apply(errors, 2, weighted.mean, rowsum(w, fold)))
    cv$cvsd <- unname(sqrt(apply(sweep(errors, 2, cv$cvm)^2, 2, weighted.mean, rowsum(w, fold)) / 4))
  }
  answers[[family]] <- list(
    coefs = steps(cv$glmnet.fit), deviance = deviance(cv$glmnet.fit), cv_error = cv$cvm, cv_se = cv$cvsd,
    grid = tight(glmnet, x, r, family = family, weights = w, offset = offset)$lambda,
    raw = steps(tight(glmnet, x, r, family = family, lambda = lam, standardize = FALSE)),
    no_intercept = steps(tight(glmnet, x[, 1:13], r, family = family, lambda = lam, intercept = FALSE))[, -1],
    # glmnet rescales penalty factors to sum to the number of columns.
    unpenalized = steps(tight(glmnet, x, r, family = family, lambda = lam * 18 / 19, penalty.factor = colnames(x) != "Years")),
    wide = steps(tight(glmnet, wide, r[1:30], family = family, lambda = lam[1:3])),
    wide_grid = tight(glmnet, wide, r[1:30], family = family)$lambda
  )
  if (family != "gaussian") {
    answers[[family]]$ridge <- steps(tight(glmnet, x, r, family = family, weights = w, lambda = lam, alpha = 0))
    answers[[family]]$net <- steps(tight(glmnet, x, r, family = family, weights = w, lambda = lam, alpha = 0.3))
  }
}

ridge <- tight(glmnet, x, d$Salary, alpha = 0)
answers$ridge <- list(grid = ridge$lambda, deviance = deviance(ridge))

for (method in c("exhaustive", "forward", "backward")) {
  s <- summary(leaps::regsubsets(x, y - offset, weights = w, nvmax = 19, method = method))
  answers[[method]] <- list(rss = s$rss, cp = s$cp, adjr2 = s$adjr2)
}

# Greedy steps by deviance, among the terms that R's rule of marginality allows.
greedy <- function(family, adding) {
  frame <- cbind(d, r = responses[[family]], w = w, o = offset)
  scope <- ~ Hits * Division + splines::ns(Years, 3) + League + Walks + cut(Errors, 3)
  fit <- glm(update(if (adding) ~1 else scope, r ~ . + offset(o)), family, frame, weights = w)
  path <- list(fit)
  for (i in 1:7) {
    labels <- if (adding) add.scope(fit, terms(scope)) else drop.scope(fit)
    fits <- lapply(labels, function(label) update(fit, paste(". ~ .", if (adding) "+" else "-", label)))
    fit <- fits[[which.min(sapply(fits, deviance))]]
    path <- if (adding) c(path, list(fit)) else c(list(fit), path)
  }
  list(deviance = sapply(path, deviance), aic = sapply(path, AIC), bic = sapply(path, BIC))
}
for (family in names(responses)) {
  answers[[family]]$forward <- greedy(family, TRUE)
  answers[[family]]$backward <- greedy(family, FALSE)
}

for (type in c("lar", "lasso")) {
  fit <- lars::lars(x, y, type)
  answers[[type]] <- list(
    cp = unname(fit$Cp), df = unname(fit$df), lam = fit$lambda / sqrt(n), coefs = unname(coef(fit)),
    wide_rss = unname(lars::lars(wide, y[1:30], type)$RSS)
  )
}

for (method in c("svdpc", "kernelpls")) {
  fit <- pls::mvr(y ~ x, ncomp = 5, scale = TRUE, method = method)
  raw <- pls::mvr(y[1:30] ~ wide, ncomp = 5, method = method, validation = "CV", segments = split(1:30, fold[1:30]))
  answers[[method]] <- list(
    scores = unname(fit$scores[1:4, ]), loadings = unname(fit$loadings[, ]),
    wide_press = unname(raw$validation$PRESS[1, ]), wide_variance = unname(cumsum(pls::explvar(raw)) / 100)
  )
}

write_answers("paths", answers, c("glmnet", "leaps", "lars", "pls"))
