"""Models that reuse the Cox likelihood: shared frailty, Fine and Gray's, and several states."""
