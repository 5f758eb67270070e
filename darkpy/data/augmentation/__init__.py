"""Stage 4: random variations of the training images."""
