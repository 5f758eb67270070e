"""Training: setting a session up, the loop, and its checkpoints."""
