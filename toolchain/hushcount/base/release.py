"""Which release this is. The packages take their version from here."""

VERSION = "0.3.0"
