"""What a study runs: its file, training, planning, the servers, the analysis and the audit."""
