# Writes simulated.csv: 400 rows, with a response for each family.
set.seed(20270102)
n <- 400
d <- data.frame(x = runif(n), z = runif(n), u = rnorm(n), skewed = rlnorm(n), hour = sample(0:23, n, TRUE),
                g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("no", "yes"), n, TRUE),
                site = sprintf("s%02d", sample(45, n, TRUE)), w = runif(n, 0.5, 3), trials = sample(3:12, n, TRUE))
signal <- with(d, sin(5 * x) + 2 * (z - 0.5)^2 + 0.3 * u + 0.4 * (g == "b") + 0.4 * cos(2 * pi * hour / 24) +
                 rnorm(45, sd = 0.3)[factor(site)])
d$y <- signal + rnorm(n, sd = 0.5 / sqrt(d$w))
d$hit <- rbinom(n, 1, plogis(1.5 * signal - 0.5))
d$successes <- rbinom(n, d$trials, plogis(signal - 0.5))
d$count <- rnbinom(n, mu = d$w * exp(0.5 + 0.7 * signal), size = 4)
d$amount <- rgamma(n, shape = 5, scale = exp(1 + 0.4 * signal) / 5)
d$claim <- rgamma(n, shape = rpois(n, exp(0.3 * signal)), scale = exp(0.3 * signal))
numeric <- vapply(d, is.double, TRUE)
d[numeric] <- lapply(d[numeric], signif, 6)
write.csv(d, "simulated.csv", row.names = FALSE, quote = FALSE)
