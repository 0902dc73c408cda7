# Term labels, column names and model matrices. A column is stored as its inner product with sin(1), sin(2), ...
source("common.R")
library(splines)
d <- simulated()[c("y", "x", "z", "u", "skewed", "hour", "g", "h")]
d$tied <- pmin(pmax(d$hour, 8), 18)
new <- transform(d[1:6, ], x = c(-0.5, min(d$x), 0.3, 0.5, max(d$x), 1.4))

probe <- function(X) I(unname(drop(sin(seq_len(nrow(X))) %*% X)))
design <- function(right, data = d) {
  terms <- terms(as.formula(paste("y ~", right)), data = data)
  X <- model.matrix(terms, data)
  list(labels = I(attr(terms, "term.labels")), names = I(as.character(colnames(X))), columns = probe(X))
}
each <- function(texts, answer, ...) sapply(texts, answer, ..., simplify = FALSE)

algebra <- c(
  "1", "0", "-1", "x - 1", "-1 + x", "0 + x + 1", "x - 0", "1 - 1 + x", "x + (z - 1)", "x - (z - 1)", "x - (0)", "+x", "-x",
  "x - -1", "x + -1", "x - g:(z - 1)", "x - (z - (u - 1))", "x + +z", "x - x", "x + x", "x:x", "x:z + z:x", "z:x + x", "g:x + x + g", "g * h", "g * h * x",
  "g:h", "0 + g:h", "0 + g + h", "0 + x + g", "0 + x:g + h", "0 + g:x + h:z", "0 + g * h", "g + g:h", "h + g:h", "g:x",
  "x + g:x", "g + g:x", "g:h:x + g:x", "g:h + g:x", "x:z + g:x", "g/x", "g/h", "g/h/x", "g/(x + z)", "(g + h)/x",
  "(x + z)/g", "g * h/x", "g/h * x", "x %in% g", "g + x %in% g", "x %in% (g + h)", "(x + z) %in% g", "x:z %in% g",
  "h * x %in% g", "x %in% g:h", "x %in% g %in% h", "(x + z + g)^2", "(x + z + g)^3 - x:z", "(x + z)^5",
  "(g + h:x)^2", "(g * h + x)^2", "(x + z):(g + h)", "(x + z) * (g + h)", "g * h - g", "g * h - g:h",
  "x * z - x - z", "(x + 1):g", "(x - 1) * g", "g * (0 + x)", "(x + z - 1)^2", "g/x - 1", "-x + x", "x - z + z",
  "(x - x) * g", "(x - x)/g", "g/(x - x)", "g * (x - x)", "x %in% (g - g)", "-x:z + u", "(x + offset(z)) * g",
  "offset(z) + x * g", "I(x > 0.5) * g", "0 + I(x > 0.5)", "0 + z:I(x > 0.5)"
)
dots <- c(".", ". - x", ".^2", "g * .", ".:x", "log(x) + .", "0 + . - g", "(. - g)^2 + g", "g/.", ". + x:h")

set.seed(1)
tree <- function(depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(c("x", "z", "g", "h"), 1))
  operator <- sample(c(" + ", " + ", " - ", ":", " * ", "/", " %in% "), 1)
  text <- paste0(tree(depth - 1), operator, tree(depth - 1))
  if (runif(1) < 0.5) text else paste0("(", text, if (runif(1) < 0.15) ")^2" else ")")
}
random <- unique(replicate(as.integer(Sys.getenv("RANDOM_FORMULAS", 40)), paste0(tree(3), if (runif(1) < 0.3) " - 1")))

parts <- c("u", "g", "factor(hour %/% 8)", "poly(x, 2)", "bs(z, df = 4)", "ns(skewed, 2)", "bs(hour, knots = 9, degree = 4)")
crossed <- c(combn(parts, 2, paste, collapse = " * "), combn(rev(parts[1:6]), 2, paste, collapse = ":"),
             "g:ns(x, 2):u:h", "0 + ns(x, 2):ns(z, 2):ns(u, 2)", "0 + poly(x, 2) + cut(z, 3):bs(u)")

contrasts <- c(sprintf("C(factor(hour %%%% 5), %s)", c("contr.treatment", "contr.sum", "contr.helmert", "contr.poly", "contr.SAS")),
               "C(g, contr.sum) * C(h, contr.sum)", "C(g, contr.helmert):x + x", "0 + C(g, contr.sum)",
               "relevel(g, 'c')", "relevel(factor(hour %% 3), ref = '2')",
               "factor(g, levels = c('b', 'c', 'a'))", "factor(hour %% 3, levels = c(2, 0, 1))",
               "as.factor(hour > 3)", "factor(round(x, 1))")

cuts <- c("cut(x, 4)", "cut(hour, 3)", "cut(skewed * 10000, 3)", "cut(u * 1e-06, 3)", "cut(x + 1000, 4)", "cut(u, c(-Inf, 0, 1, Inf))",
          "cut(hour, c(0, 6, 12, 23), include.lowest = TRUE)", "cut(hour, c(23, 6, 0), right = FALSE, include.lowest = TRUE)",
          "cut(hour, seq(0, 24, by = 8), right = FALSE)", "cut(x, quantile(x), include.lowest = TRUE)",
          "cut(x, 3, dig.lab = 5)", "cut(x, 2, labels = c('low', 'high'))", "cut(x, 3, labels = FALSE)")

expressions <- c(
  "-x^2", "2^-x * 3", "2^x^z", "-2^2 + x", "x - z - u", "x / z / 2", "x / z * 2", "-hour %% 5", "hour %% -5", "-hour %/% 5",
  "2 * hour %% 5", "hour^2 %% 7", "!x > 0.5", "!x > 0.5 & z > 0.5", "x > 0.5 | z > 0.5 & u > 0", "(x > 0.5) + (z > 0.5)",
  "(x > 0.5) * u", "-(x > 0.5)", "hour %in% 3:9", "hour %in% -1:2", "hour %in% (2 * 1:3)", "!hour %in% c(1, 2)",
  "g %in% c('a', 'c')", "g != 'a'", "hour == 3L", "1e-2 * x + .5", "x * pi + TRUE", "hour^15",
  "log(x)", "log(x, 2)", "log(x, base = 10)", "log2(x) + log10(z) + log1p(x) + expm1(z)", "sqrt(x) + exp(z) + abs(u)",
  "sin(x) + cos(z) + tan(x) + atan2(u, x) + tanh(u)", "floor(u) + ceiling(u) * 2 + trunc(u) * 4 + sign(u) * 8",
  "round(hour / 2)", "round(u, 2)", "plogis(u) + qlogis(x) + pnorm(u) + qnorm(z) + lgamma(skewed)",
  "ifelse(u > 0, x, -z)", "ifelse(g == 'a', 1, ifelse(g == 'b', x, 0))", "ifelse(u > 0, log(abs(u)), 0)",
  "pmin(x, z, 0.6)", "pmax(u, 0)^3", "x - mean(x)", "x / median(z)", "x / sd(x)", "x * var(u)", "x / sum(x)",
  "(x - min(x)) / (max(x) - min(x))", "x / max(x, z, 2)", "x - min(x, u)", "x - mean(x > 0.3)", "x - mean(log(z), na.rm = TRUE)",
  "x > quantile(x, 0.9)", "x - quantile(skewed, probs = 1 / 3)", "x * mean(c(1, 2, 6))", "x * sum(seq(0, 1, by = 0.1))",
  "x * sum(seq(1, 2, length.out = 4))", "x * sum(seq(5, 1))", "x * sum(seq(4))", "x * sum(seq(10, 1, -4))",
  "scale(x)", "scale(x, FALSE)", "scale(x, scale = FALSE)", "scale(x, center = 1, scale = 2)", "scale(log(x))^2",
  "as.numeric(x > 0.5)", "as.integer(u * 3)"
)
value <- function(text) probe(cbind(as.numeric(eval(str2lang(text), d))))

bases <- c(
  "poly(x, 1)", "poly(x, 5)", "poly(x, degree = 12)", "poly(skewed, 7)", "poly(tied, 10)", "poly(x, 3, raw = TRUE)",
  "poly(x, z, degree = 3)", "poly(x, z, u, degree = 2, raw = TRUE)", "poly(log(skewed), 2)",
  "bs(x)", "bs(x, 7)", "bs(x, df = 3, degree = 1)", "bs(x, df = 5, degree = 2)", "bs(x, df = 9, degree = 5)",
  "bs(x, degree = 9)", "bs(x, df = 6, intercept = TRUE)", "bs(x, knots = c(0.6, 0.3))", "bs(x, knots = c(0.3, 0.3, 0.3))",
  "bs(x, knots = c(0.5, 0.5), degree = 1)", "bs(x, df = 6, Boundary.knots = c(-1, 2))",
  "bs(x, df = 6, Boundary.knots = c(0.2, 0.8))", "bs(tied, df = 8)", "bs(tied, df = 14)", "bs(hour, df = 30)",
  "ns(x)", "ns(x, 1)", "ns(x, 2)", "ns(x, df = 12)", "ns(x, df = 4, intercept = TRUE)", "ns(x, knots = 0.5)",
  "ns(x, knots = c(0.3, 0.3, 0.6))", "ns(x, df = 4, Boundary.knots = c(0.2, 0.8))", "ns(x, df = 3, Boundary.knots = c(-1, 2))",
  "ns(tied, df = 6)", "ns(tied, df = 12)", "ns(skewed, df = 8)", "ns(hour, knots = seq(4, 20, 4))", "ns(x * 1e9, 3)"
)
basis <- function(text) suppressWarnings({
  frame <- model.frame(reformulate(text, "y"), d)
  list(columns = probe(model.matrix(frame, d)), new = probe(model.matrix(delete.response(terms(frame)), new)))
})

changes <- c(". ~ . + u", "~ . + u", ". ~ . - x", ". ~ . - x:g", ". ~ . - 1", ". ~ . + 1", "exp(.) ~ .", "u ~ .", ". ~ u",
             ". ~ . * h", ". ~ .^2", "2 * . ~ .", ". ~ 1")
updates <- each(c("y ~ x * g", "y ~ 0 + g + x + offset(z)", "y + z ~ 1"), function(old) each(changes, function(change) {
  fit <- lm(update(as.formula(old), as.formula(change)), d)
  c(fit$rank, deviance(fit))
}))

write_answers("formulas", list(
  algebra = each(unique(c(algebra, random)), design), dots = each(dots, design, d[c("y", "x", "g", "h")]), crossed = each(crossed, design),
  contrasts = each(contrasts, design), cuts = each(cuts, design), expressions = each(expressions, value),
  bases = each(bases, basis), updates = updates
))
