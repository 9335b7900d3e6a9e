"""Checking the privacy promises of a lock against the code that ships."""

from hushcount.study.audit.noise import Finding
from hushcount.study.audit.run import audit

__all__ = ["Finding", "audit"]
