# Writes parametric.json: simulated rows, and what survreg, a Poisson regression and msm compute from them.
# Run from this folder: Rscript make_parametric.R
library(survival)
library(msm)
set.seed(2)
n <- 120
rows <- data.frame(id = rep(1:40, each = 3), age = round(rnorm(n, 60, 9), 1), arm = sample(c("b", "a"), n, TRUE),
                   w = round(runif(n, 0.5, 2), 2), shift = round(rnorm(n, 0, 0.3), 2), died = rbinom(n, 1, 0.75))
rows$time <- round(rweibull(n, 1.4, exp(3 - 0.03 * (rows$age - 60))), 2) + 0.013
rows$begin <- round(rows$time * runif(n, 0, 0.5), 3)
rows$low <- ifelse(rows$died == 1 & rows$id %% 4 > 0, 8 * floor(rows$time / 8), rows$time)
rows$high <- ifelse(rows$died == 0, NA, ifelse(rows$id %% 4 > 0, rows$low + 8, rows$time))

tight <- survreg.control(rel.tolerance = 1e-14, maxiter = 100)
describe <- function(fit) {
  order <- c(2, 3, 1, 4)
  list(params = unname(c(coef(fit), log(fit$scale))[order]), covariance = unname(vcov(fit)[order, order]),
       loglik = fit$loglik, median = unname(predict(fit, type = "quantile", p = 0.5)[1:3]))
}
aft <- sapply(c("weibull", "lognormal", "loglogistic"), simplify = FALSE, function(family) list(
  plain = describe(survreg(Surv(time, died) ~ age + arm, rows, dist = family, control = tight)),
  robust = describe(survreg(Surv(time, died) ~ age + arm + offset(shift), rows, dist = family, weights = w,
                            cluster = id, control = tight)),
  interval = describe(survreg(Surv(ifelse(low > 0, low, NA), high, type = "interval2") ~ age + arm, rows,
                              dist = family, control = tight))))

split <- survSplit(Surv(begin, time, died) ~ ., rows, cut = c(10, 25), episode = "piece")
poisson <- glm(died ~ 0 + factor(piece) + age + arm + offset(log(time - begin) + shift), stats::poisson, split,
               weights = w, control = list(epsilon = 1e-15, maxit = 100))
order <- c(4, 5, 1:3)
poisson <- list(params = unname(coef(poisson)[order]), covariance = unname(vcov(poisson)[order, order]))

q <- rbind(c(0, 0.3, 0.08), c(0.2, 0, 0.25), c(0, 0, 0))
plan <- data.frame(subject = rep(1:70, each = 6), time = as.vector(replicate(70, round(cumsum(c(0, runif(5, 0.5, 2))), 2))),
                   x = round(rnorm(420), 1))
visits <- simmulti.msm(plan, q, covariates = list(x = c(0.4, 0, -0.3, 0.2)), death = 3)[c("subject", "time", "x", "state")]
markov <- sapply(c("panel", "death", "exact"), simplify = FALSE, function(kind) {
  fit <- msm(state ~ time, subject, visits, qmatrix = q, covariates = ~x, center = FALSE, exacttimes = kind == "exact",
             deathexact = if (kind == "death") 3, control = list(reltol = 1e-16, maxit = 1e4, ndeps = rep(1e-5, 8)))
  order <- c(5:8, 1:4)
  list(params = unname(fit$estimates[order]), bse = unname(sqrt(diag(fit$covmat))[order]), loglik = -fit$minus2loglik / 2,
       probabilities = unname(unclass(pmatrix.msm(fit, 2.5, covariates = list(x = 0.7)))))
})

rows$site <- c("south", "north", "west")[rows$id %% 3 + 1]
fit <- survreg(Surv(time, died) ~ age + arm + strata(site), rows, weights = w, cluster = id, control = tight)
split <- survSplit(Surv(begin, time, died) ~ ., rows, cut = 15, episode = "piece")
pieces <- glm(died ~ 0 + age + factor(piece):site + offset(log(time - begin)), stats::poisson, split,
              control = list(epsilon = 1e-15, maxit = 100))
order <- c(2, 3, 1, 4:6)
stratified <- list(
  aft = list(params = unname(c(coef(fit), log(fit$scale))[order]), covariance = unname(vcov(fit)[order, order]),
             loglik = fit$loglik, quartile = unname(predict(fit, type = "quantile", p = 0.25)[1:10])),
  poisson = list(params = unname(coef(pieces)), covariance = unname(vcov(pieces))))
jsonlite::write_json(list(rows = rows, aft = aft, poisson = poisson, visits = visits, markov = markov, stratified = stratified),
                     "parametric.json", dataframe = "columns", digits = NA, na = "null", auto_unbox = TRUE)
