"""Maximum likelihood for any model."""
