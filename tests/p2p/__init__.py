"""Point-to-point rules. Each runs in process, and `test_transports` runs it again in processes."""
