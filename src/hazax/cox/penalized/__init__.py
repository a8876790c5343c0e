"""Penalised Cox fits: ridge sweeps over folds, and paths of the lasso and its relatives."""
