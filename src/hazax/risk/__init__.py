"""Risk sets: their index, the scan, sums over them and pair counts."""
