"""Tables in and out. Every command reads through `read.read_table` and writes through `write.write_table`."""
