"""The scikit-learn layer: it validates, calls the pure functions and labels the results."""
