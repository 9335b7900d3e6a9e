"""The rules for headings, dates, numbers and units, on the standard library. docs/tables.md says what they accept."""
