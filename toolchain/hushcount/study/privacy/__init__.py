"""What only a study does with a mechanism: choosing it, simulating it, and counting its reports."""
