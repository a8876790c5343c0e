# Writes estimates.json: what R computes from the rows of analysis.json for estimates with errors.
# Run from this folder: Rscript make_estimates.R
library(survival)
library(cmprsk)
data <- jsonlite::read_json("analysis.json", simplifyVector = TRUE)
rows <- as.data.frame(data$rows)
stays <- merge(as.data.frame(data$stays), rows[c("row", "arm", "w")], sort = FALSE)
times <- c(2, 5, 9)
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-14, iter.max = 100)

at <- function(fit) summary(fit, times = times)[c("surv", "pstate", "std.err", "cumhaz", "std.chaz")]
curves <- list(
  plain = at(survfit(Surv(stop, died) ~ arm, rows, robust = TRUE)),
  clustered = at(survfit(Surv(begin, stop, died) ~ arm, rows, weights = w, id = row, cluster = id)),
  causes = at(survfit(Surv(stop, factor(cause)) ~ arm, rows)),
  stays = at(survfit(Surv(begin, stop, factor(event)) ~ arm, stays, id = row, weights = w)))

by_arm <- survfit(Surv(stop, died) ~ arm, rows)
pseudo <- list(survival = unname(pseudo(by_arm, times, "survival")), mean = unname(pseudo(by_arm, times, "rmst")),
               hazard = unname(pseudo(by_arm, times, "cumhaz")),
               sojourn = unname(pseudo(survfit(Surv(stop, factor(cause)) ~ 1, rows), 9, "sojourn")))

paired <- function(formula, ...) {
  fits <- lapply(c("x", "z"), function(name) do.call(concordance, list(
    formula, data.frame(rows, score = rows[[name]]), reverse = TRUE, influence = 1, ...)))
  list(value = sapply(fits, function(fit) unname(coef(fit))), covariance = crossprod(sapply(fits, function(fit) fit$dfbeta)))
}
concordances <- list(plain = paired(Surv(stop, died) ~ score),
                     entry = paired(Surv(begin, stop, died) ~ score + strata(site), weights = rows$w, cluster = rows$id))

gray <- list(plain = with(rows, cuminc(stop, cause, arm))$Tests,
             stratified = with(rows, cuminc(stop, cause, arm, site, rho = 1))$Tests)
robust <- list(efron = coxph(Surv(begin, stop, died) ~ x + z, rows, weights = w, cluster = id)$rscore[1],
               logrank = coxph(Surv(stop, died) ~ arm + strata(site), rows, weights = w, cluster = id, ties = "breslow")$rscore[1])
expanded <- finegray(Surv(begin, stop, factor(cause)) ~ x + z, rows, id = row)
fine_gray <- unname(coef(coxph(Surv(fgstart, fgstop, fgstatus) ~ x + z, expanded, weights = fgwt, ties = "breslow", control = tight)))
jsonlite::write_json(mget(c("times", "curves", "pseudo", "concordances", "gray", "robust", "fine_gray")), "estimates.json",
                     digits = NA, na = "null", auto_unbox = TRUE, null = "null")
