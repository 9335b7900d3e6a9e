"""The one exception that users are meant to see."""

MODEL_REMEDY = "run `hushcount train`, or fetch the study's models again"


class HushcountError(Exception):
    """A refusal, which names the cause and the remedy, and is shown without a traceback.

    A remedy that needs a terminal is given apart, so that a donor's page can offer its own. `setting` names the key of
    a table's layout, or `weight_unit`, that would settle the matter.
    """

    def __init__(self, cause: str, remedy: str = "", setting: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause, self.remedy, self.setting = cause, remedy, setting
