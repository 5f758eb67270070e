"""From a user's files to batches of pixels, in stages.

discover/      propose a plan for reading the files
formats/       follow the plan, and list the images with their labels
pictures/      turn each picture into the net's input, once
splits/        divide the images into training, validation and test
augment/       vary the training images at random
batches.py     shuffles the training images, and hands them out
"""
