"""Training a net into a run folder. pipeline.py reads from top to bottom, and calls the rest."""
