"""The estimators that take or choose a penalty."""
