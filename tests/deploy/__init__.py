"""cuota where it is installed: packages, a shared server, containers, Slurm and Ray."""
