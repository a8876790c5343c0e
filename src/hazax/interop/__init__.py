"""The boundary between JAX and other array libraries."""
