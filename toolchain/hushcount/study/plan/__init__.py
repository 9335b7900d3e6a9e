"""What a study will be able to say, before anyone enrols."""

from hushcount.study.plan.forecast import Plan, draft_of, plan

__all__ = ["Plan", "draft_of", "plan"]
