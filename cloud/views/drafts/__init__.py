"""A policy before it is pushed: its mistakes, its difference from what runs, and a trial."""
