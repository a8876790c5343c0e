# Writes analysis.json: simulated rows with ties, and what R computes from them for curves, tests, competing risks,
# frailty and metrics. Run from this folder: Rscript make_analysis.R
library(survival)
library(cmprsk)
set.seed(3)
n <- 150
rows <- data.frame(id = rep(1:30, each = 5), x = round(rnorm(n), 1), z = rbinom(n, 1, 0.4), row = 1:n,
                   arm = sample(c("b", "a", "c"), n, TRUE), site = sample(c("north", "south"), n, TRUE),
                   w = round(runif(n, 0.5, 2), 2), cause = sample(0:2, n, TRUE, c(0.25, 0.45, 0.3)))
rows$stop <- ceiling(rexp(n, exp(0.5 * rows$x + rnorm(30, 0, 0.8)[rows$id])) * 8)
rows$begin <- floor(rows$stop * runif(n, 0, 0.4))
rows$died <- as.integer(rows$cause > 0)
times <- c(0.5, 2, 5, 9)
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-14, iter.max = 100, outer.max = 100)

at <- function(fit) summary(fit, times = times, extend = TRUE)[c("surv", "pstate", "std.err", "lower", "upper", "cumhaz", "n.risk")]
curve <- function(fit) {
  table <- summary(fit, rmean = 9)$table
  c(at(fit), lapply(quantile(fit, c(0.25, 0.5)), unname) |> setNames(c("quantile", "quantile_lower", "quantile_upper")),
    list(mean = unname(table[, "rmean"]), mean_error = unname(table[, "se(rmean)"])))
}
curves <- list(
  plain = curve(survfit(Surv(stop, died) ~ arm, rows)),
  entry = curve(survfit(Surv(begin, stop, died) ~ arm, rows, conf.type = "log-log")),
  weighted = curve(survfit(Surv(stop, died) ~ arm, rows, weights = w, conf.type = "plain")),
  clustered = curve(survfit(Surv(begin, stop, died) ~ arm, rows, weights = w, id = row, cluster = id)),
  nelson = curve(survfit(Surv(stop, died) ~ arm, rows, stype = 2)),
  nelson_clustered = curve(survfit(Surv(stop, died) ~ arm, rows, stype = 2, cluster = id)))
incidence <- list(
  plain = at(survfit(Surv(stop, factor(cause)) ~ arm, rows)),
  clustered = at(survfit(Surv(begin, stop, factor(cause)) ~ arm, rows, weights = w, id = row, cluster = id)))
tests <- lapply(list(survdiff(Surv(stop, died) ~ arm, rows), survdiff(Surv(stop, died) ~ arm + strata(site), rows, rho = 1)),
                function(test) list(statistic = test$chisq, expected = rowSums(as.matrix(test$exp))))

fit <- crr(rows$stop, rows$cause, cbind(rows$x, rows$z), gtol = 1e-13, maxiter = 50)
fine_gray <- list(coef = unname(fit$coef), covariance = fit$var, loglik = fit$loglik, curve = unclass(predict(fit, c(0.5, 1))))
expanded <- finegray(Surv(stop + row / 1000, factor(cause)) ~ x + z + site + strata(site), rows)
fine_gray$stratified <- unname(coef(coxph(Surv(fgstart, fgstop, fgstatus) ~ x + z + strata(site), expanded, weights = fgwt,
                                          control = tight)))

stays <- with(rows, rbind(data.frame(row, x, begin = 0, stop, from = 0, to = cause),
                          data.frame(row, x, begin = stop, stop = stop + ceiling(rexp(n, exp(-x)) * 4), from = 1,
                                     to = 1 + rbinom(n, 1, 0.8))[cause == 1, ]))
stays$event <- ifelse(stays$from == stays$to, 0, stays$to)
multistate <- function(fit, new) list(coef = unname(coef(fit)), bse = unname(sqrt(diag(vcov(fit)))),
                                      probabilities = drop(summary(survfit(fit, new), times = times, extend = TRUE)$pstate))
multistate <- list(
  causes = multistate(coxph(Surv(stop, factor(cause)) ~ x + z, rows, id = row, control = tight), data.frame(x = 0.5, z = 1)),
  stays = multistate(coxph(Surv(begin, stop, factor(event)) ~ x, stays, id = row, control = tight), data.frame(x = 0.5)))

frail <- function(fit) list(coef = unname(coef(fit)[1:2]), bse = unname(sqrt(diag(fit$var))[1:2]), logs = unname(coef(fit)[-(1:2)]),
                            variance = fit$history[[1]]$theta, loglik = fit$history[[1]]$c.loglik)
frailties <- list(
  gamma = frail(coxph(Surv(stop, died) ~ x + z + frailty(id, sparse = FALSE, eps = 1e-13), rows, ties = "breslow", control = tight)),
  lognormal = frail(coxph(Surv(stop, died) ~ x + z + frailty(id, "gaussian", sparse = FALSE, eps = 1e-9), rows, ties = "breslow",
                          control = tight)),
  fixed = frail(coxph(Surv(stop, died) ~ x + z + frailty(id, "gaussian", theta = 0.7, sparse = FALSE), rows, control = tight)))

fit <- coxph(Surv(stop, died) ~ x + z, rows, ties = "breslow", control = tight)
scores <- list(uno = concordance(Surv(stop, died) ~ x, rows, timewt = "n/G2", ymax = 9, reverse = TRUE)$concordance,
               weighted_uno = concordance(Surv(stop, died) ~ x, rows, weights = w, timewt = "n/G2", ymax = 9, reverse = TRUE)$concordance,
               brier = brier(fit, times[-1])$brier)
jsonlite::write_json(mget(c("rows", "stays", "times", "curves", "incidence", "tests", "fine_gray", "multistate", "frailties", "scores")),
                     "analysis.json", dataframe = "columns", digits = NA, na = "null", auto_unbox = TRUE, null = "null")
