"""R-style formulas: reading them, and making their terms give a row the same value among any rows."""
