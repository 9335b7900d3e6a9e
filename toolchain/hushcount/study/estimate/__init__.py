"""From noisy reports to figures with intervals. docs/estimating.md says what each one means."""

from hushcount.study.estimate.estimates import Estimates
from hushcount.study.estimate.ratio import Interval
from hushcount.study.estimate.results import Estimate, Overall
from hushcount.study.estimate.tallying import LeftOut, Tally, tally

__all__ = ["Estimate", "Estimates", "Interval", "LeftOut", "Overall", "Tally", "tally"]
