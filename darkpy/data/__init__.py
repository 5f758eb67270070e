"""From a user's files to batches of pixels, in stages.

sources/       list the images and their classes, with a reader for each format
pictures/      turn each picture into the net's input, once
splits/        divide the images into training, validation and test
augment/       vary the training images at random
batches.py     shuffles the training images, and hands them out
"""
