"""Kaplan-Meier, Nelson-Aalen, Aalen-Johansen and the log-rank test, as sums over the risk-set index."""
