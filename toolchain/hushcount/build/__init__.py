"""From a lock to the C that a device runs."""

from hushcount.build.fit import TooBig
from hushcount.build.folder import model_program, study_program, write_folder
from hushcount.build.program import Kernel, Program

__all__ = ["Kernel", "Program", "TooBig", "model_program", "study_program", "write_folder"]
