"""What every job shares: its contract, its variant and the recording of a test run."""
