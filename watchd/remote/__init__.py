"""Does a task on a machine: this one, one reached over SSH, or a Slurm job."""
