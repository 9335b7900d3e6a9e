"""From a lock to the C that a device runs."""
