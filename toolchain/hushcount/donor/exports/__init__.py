"""Reading what wearers download from their devices' vendors. docs/importing.md gives the rules."""

from hushcount.donor.exports.importing import Imported, import_exports, import_own, is_export

__all__ = ["Imported", "import_exports", "import_own", "is_export"]
