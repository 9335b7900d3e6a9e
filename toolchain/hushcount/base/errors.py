"""The one exception that users are meant to see."""

MODEL_REMEDY = "run `hushcount train`, or fetch the study's models again"


class HushcountError(Exception):
    """A refusal. The message names the cause and the remedy, and is shown without a traceback."""
