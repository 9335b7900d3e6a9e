"""The donor's state machine, under `collect`, the page and the boards alike."""
