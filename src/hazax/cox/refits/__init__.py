"""Many fits to one data set: to bootstrap samples, and with each of many candidate columns."""
