"""The anomaly detector: fitting it, publishing it in a lock, and emitting it as C."""
