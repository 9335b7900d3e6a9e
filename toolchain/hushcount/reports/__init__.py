"""Noisy reports as a study keeps them. docs/design/formats.md has the format."""
