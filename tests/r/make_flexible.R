# Writes flexible.json: Rscript make_flexible.R, in this folder. Needs survival, flexsurv, mgcv and jsonlite.
library(survival); library(flexsurv); library(mgcv)
set.seed(11); n <- 240
d <- data.frame(x = round(rnorm(n), 3), z = round(runif(n, 0, 3), 3), arm = sample(c("a", "b", "c"), n, TRUE),
                site = sample(c("n", "s"), n, TRUE), w = round(runif(n, 0.5, 2), 2), id = rep(1:80, 3))
life <- 20 * rweibull(n, 1.3) * exp(-0.4 * d$x - 0.5 * sin(2 * d$z) + 0.3 * (d$arm == "b"))
end <- runif(n, 5, 60)
d$exact <- round(pmin(life, end), 4); d$event <- as.integer(life <= end); d$time <- ceiling(d$exact)
d$start <- floor(d$time * runif(n) * 0.6)
d$lower <- ifelse(d$event == 1, d$time - 1, d$time); d$upper <- ifelse(d$event == 1, d$time, NA)
d$b <- 1 * (d$arm == "b"); d$c <- 1 * (d$arm == "c")
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-14, iter.max = 100)
of_cox <- function(fit) list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), loglik = fit$loglik[2],
                             score = fit$score, concordance = unname(fit$concordance["concordance"]))
by_log <- function(x, t, ...) x * log(t + 20)
by_spline <- function(x, t, ...) x * splines::ns(t, knots = 10, Boundary.knots = c(2, 30))
tt_fits <- list(
  breslow = of_cox(coxph(Surv(time, event) ~ z + x + tt(x), d, tt = by_log, ties = "breslow", control = tight)),
  efron = of_cox(coxph(Surv(time, event) ~ x + b + c + tt(b) + tt(c) + strata(site), d, tt = by_log, control = tight)),
  basis = of_cox(coxph(Surv(exact, event) ~ z + x + tt(x), d, tt = by_spline, control = tight)))

# For (start, stop] rows the reference is the data split at every event time.
s <- survSplit(Surv(start, time, event) ~ ., d, cut = sort(unique(d$time[d$event == 1])))
s$moving <- s$x * log(s$time + 20)
split_fit <- coxph(Surv(start, time, event) ~ z + x + moving + strata(site), s, weights = w, cluster = id, control = tight)
tt_fits$robust <- of_cox(split_fit)

spline_fit <- coxph(Surv(time, event) ~ x + pspline(z, df = 4), d, control = tight)
at <- data.frame(x = 0, z = c(1.5, 0.2, 1, 2.5))
contrast <- sweep(model.matrix(spline_fit, at), 2, model.matrix(spline_fit, at)[1, ])[-1, ]
pspline <- list(df = spline_fit$df[2], x = unname(coef(spline_fit)[1]), effect = unname(drop(contrast %*% coef(spline_fit))),
                se = unname(sqrt(diag(contrast %*% spline_fit$var %*% t(contrast)))))
step <- diff(range(d$z)) / 15
reml_fit <- gam(exact ~ x + s(z, bs = "ps", k = 18), family = cox.ph(), weights = event, data = d, method = "REML",
                knots = list(z = min(d$z) + step * (-3:18)), control = list(newton = list(conv.tol = 1e-10)))
curve <- predict(reml_fit, at)
reml <- list(df = sum(reml_fit$edf[-1]), effect = as.vector(curve[-1] - curve[1]))

times <- c(3, 20, 80)
# A second fit polishes the first with fine differences. The first has the better errors, from coarse ones.
of_flexsurv <- function(fitter, ...) {
  first <- fitter(data = d, control = list(reltol = 1e-15, maxit = 10000), ...)
  fit <- fitter(data = d, inits = unname(first$res[, "est"]),
                control = list(reltol = 1e-15, maxit = 10000, ndeps = rep(1e-6, nrow(first$res))), ...)
  list(estimates = unname(fit$res.t[, "est"]), se = unname(first$res.t[, "se"]), loglik = fit$loglik,
       survival = summary(fit, data.frame(x = 1, z = 0.5), t = times, ci = FALSE, tidy = TRUE)$est)
}
outcomes <- list(plain = Surv(exact, event) ~ x + z, entry = Surv(start, exact, event) ~ x + z,
                 interval = Surv(ifelse(lower == 0, NA, lower), upper, type = "interval2") ~ x + z)
families <- lapply(outcomes, function(formula) {
  logs <- log(with(d, if (identical(formula, outcomes$interval)) time - 0.5 else exact)[d$event == 1])
  named <- list(exponential = "exp", weibull = "weibullPH", gompertz = "gompertz", gengamma = "gengamma")
  c(lapply(named, function(dist) of_flexsurv(function(...) flexsurvreg(formula, dist = dist, ...))),
    list(spline = of_flexsurv(function(...) flexsurvspline(formula, knots = quantile(logs, 1:2 / 3), bknots = range(logs), ...))))
})

jsonlite::write_json(list(data = d, tt = tt_fits, pspline = pspline, reml = reml, families = families,
                          ns = splines::ns(c(-1, 0.7, 2, 9), knots = c(1, 1.5), Boundary.knots = c(0.5, 2.5))[, ]),
                     "flexible.json", digits = NA, auto_unbox = TRUE, dataframe = "columns", na = "null")
