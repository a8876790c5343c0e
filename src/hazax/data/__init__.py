"""From arrays, frames and formulas to checked numbers."""
