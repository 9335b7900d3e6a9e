"""The donor's screens, over the steps behind `collect`. `donate` serves them, and `site` runs them in a browser."""
