"""`jaxci suite --slurm`: the shards of a suite as a Slurm job array."""
