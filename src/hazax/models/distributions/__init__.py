"""The hazards that models are made of."""
