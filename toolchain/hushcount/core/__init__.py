"""What a donor and a study must agree on. It does no I/O: clock, storage, transport and sealing are handed in."""
