"""Generated C through cffi, which is a binding that we did not write, and knows every pointer's type."""

from dataclasses import dataclass

import cffi

from hushcount.base import building, native, resources


@dataclass(frozen=True)
class Loaded:
    ffi: object
    lib: object
    path: object

    def pointer(self, ctype, array):
        return self.ffi.from_buffer(f"{ctype}[]", array)


def load(sources, *headers):
    """Every runtime header can be included."""
    sources, ffi = resources.sources(resources.RUNTIME, "*.h") | dict(sources), cffi.FFI()
    ffi.cdef(building.declarations(sources, headers))
    path = native.compiled(sources)
    return Loaded(ffi, ffi.dlopen(str(path)), path)
