"""The study file: what a study lead asks for."""
