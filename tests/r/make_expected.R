# Writes expected.json: simulated rows, and what R's survival package computes from them.
# Run from this folder: Rscript make_expected.R
library(survival)
library(splines)
set.seed(1)
n <- 90
rows <- data.frame(
  id = rep(1:30, each = 3), age = round(rnorm(n, 60, 9), 1), dose = round(rexp(n), 2),
  arm = sample(c("b", "a", "c"), n, TRUE), site = sample(c("north", "south"), n, TRUE),
  w = round(runif(n, 0.5, 2), 2), shift = round(rnorm(n, 0, 0.3), 2), died = rbinom(n, 1, 0.75)
)
rows$stop <- ceiling(rexp(n, exp(0.04 * (rows$age - 60))) * 8)
rows$begin <- floor(rows$stop * runif(n, 0, 0.7))
new <- data.frame(age = c(48, 71), dose = c(0.3, 9), arm = c("c", "a"), site = c("south", "north"), shift = c(0.2, -0.4))
times <- c(2, 5, 9)

describe <- function(formula, ties, weighted = FALSE, robust = FALSE) {
  call <- bquote(coxph(.(as.formula(formula)), rows, ties = .(ties), robust = .(robust), model = TRUE,
                       control = coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 50)))
  if (weighted) call$weights <- quote(w)
  fit <- eval(call)
  out <- list(formula = formula, ties = ties, weighted = weighted, robust = robust, coef = unname(coef(fit)),
              covariance = unname(vcov(fit)), loglik = fit$loglik[2], likelihood_ratio = 2 * diff(fit$loglik),
              score_test = fit$score, wald = unname(fit$wald.test))
  if (ties == "exact") return(out)
  curves <- lapply(1:2, function(i) summary(survfit(fit, new[i, ]), times = times, extend = TRUE))
  out$curves <- lapply(c(surv = "surv", lower = "lower", upper = "upper"), function(part) t(sapply(curves, `[[`, part)))
  tables <- sapply(1:2, function(i) summary(survfit(fit, new[i, ]), rmean = 9)$table)
  out$median <- unname(tables["median", ])
  out$restricted_mean <- unname(tables["rmean", ])
  kinds <- c(martingale = "martingale", deviance = "deviance", score = "score", dfbeta = "dfbeta",
             schoenfeld = "schoenfeld", scaled_schoenfeld = "scaledsch")
  out$residuals <- lapply(kinds, function(kind) head(unname(residuals(fit, kind)), 8))
  if (!robust) {
    transforms <- c("km", "rank", "identity", "log")
    out$ph_test <- sapply(transforms, function(g) unname(cox.zph(fit, g)$table[, "chisq"]), simplify = FALSE)
  }
  out
}

fits <- list(
  describe("Surv(stop, died) ~ age + arm", "breslow"),
  describe("Surv(stop, died) ~ age + arm + strata(site)", "efron", weighted = TRUE),
  describe("Surv(begin, stop, died) ~ age + arm + strata(site)", "efron", weighted = TRUE),
  describe("Surv(begin, stop, died) ~ age + arm + strata(site) + cluster(id)", "efron", TRUE, TRUE),
  describe("Surv(stop, died) ~ ns(dose, 3)", "efron"),
  describe("Surv(stop, died) ~ age + arm", "exact")
)
version <- as.character(packageVersion("survival"))
writeLines(jsonlite::toJSON(list(survival = version, rows = as.list(rows), new = as.list(new), times = times, fits = fits),
                            digits = I(12), auto_unbox = TRUE, na = "null"), "expected.json")
