"""Executing the runs of a suite file, locally or on Slurm."""
