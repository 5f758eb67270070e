"""Stage 3: training, validation and test images, with copies kept on one side."""
