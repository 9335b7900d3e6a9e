"""Noisy reports as a study keeps them. docs/estimating.md has the format."""
