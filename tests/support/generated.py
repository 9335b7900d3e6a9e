"""A study's generated C, compiled for this computer."""

from hushcount.device.codegen.program import study_sources
from support import ffi

# cffi cannot reach a constant struct in a library that it only opens.
_THIS = {
    "this.h": '#include "hc_this_study.h"\nconst hc_study *this_study(void);\n',
    "this.c": '#include "this.h"\nconst hc_study *this_study(void) { return &hc_this_study; }\n',
}


def generated(lock, models, sources, *headers):
    """With `this_study()`, and further sources and headers."""
    return ffi.load(study_sources(lock, models, None) | _THIS | sources, "this.h", *headers)
