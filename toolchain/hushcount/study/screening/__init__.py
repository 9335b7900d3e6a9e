"""The `anomalies` command: scores, flags and clusters for many people, from their curves or collected indexes."""
