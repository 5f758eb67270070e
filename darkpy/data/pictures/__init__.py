"""Stage 2: from a picture to the net's input, decoded once and cached."""
