# The peer of analysis_in_hazax.py.
library(survival)
library(splines)

frame <- read.csv(file("stdin"))
terms <- commandArgs(trailingOnly = TRUE)
full <- paste(terms, collapse = " + ")
rest <- paste(terms[-1], collapse = " + ")

formula_of <- function(right) as.formula(paste("Surv(time, event) ~", right), globalenv())
cox <- function(right, rows = frame) coxph(formula_of(right), rows, model = TRUE)

curves <- survfit(Surv(time, event) ~ arm, frame)
logrank <- survdiff(Surv(time, event) ~ arm, frame)
model <- cox(full)
others <- lapply(c(head(terms, 6), sprintf("bs(%s, df = 4) + %s", terms[1], rest), paste(full, "+ strata(x0)")), cox)
subgroups <- list(frame$x0 > 0, frame$x0 == 0, frame$x0 > 0 & frame$x6 == 0)
others <- c(others, lapply(subgroups, function(rows) cox(full, frame[rows, ])))
aft <- survreg(formula_of(full), frame)
martingale <- residuals(model, "martingale")
survival <- summary(survfit(model, head(frame, 20)), times = c(365, 1825))

print(list(curves, logrank, summary(model), cox.zph(model), summary(aft)))
likelihoods <- sapply(c(list(model), others, list(aft)), function(fit) fit$loglik[2])
cat(format(c(logrank$chisq, likelihoods), digits = 15), "\n")
