"""`jaxci exec --processes`: ranks on this machine, or on the nodes of a Slurm job."""
