"""The estimators that fit a model of `hazax.models`."""
