"""Standard errors for any statistic, from its slope in the case weights."""
