"""`CoxPH`, and the estimators that extend its model."""
