"""Finding unusual days. Only what reading a lock needs is imported here; `finding.find_anomalies` does the work."""

from hushcount.anomaly.detector import INDEX_BYTES, Detector

__all__ = ["INDEX_BYTES", "Detector"]
