"""Stage 1: a reader for each format, which lists the images and their classes."""
