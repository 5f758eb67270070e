"""Stage 3: training, validation and test images, with each picture's copies on one side."""
