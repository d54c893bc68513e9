"""What a run found wrong, followed from run to run."""
