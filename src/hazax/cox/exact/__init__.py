"""The exact (discrete, conditional-logistic) likelihood for tied events."""
