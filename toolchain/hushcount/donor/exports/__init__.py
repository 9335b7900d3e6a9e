"""Reading what wearers download from their devices' vendors. docs/importing.md gives the rules."""

from hushcount.donor.exports.reading import import_own, is_export

__all__ = ["import_own", "is_export"]
