"""From a user's files to batches of pixels.

sources    finds a reader: named, binary, folders, tables, arrays or darknet. Each gives Listings
images     turns one picture into the net's input; cache does so once for a whole Listing
dataset    divides the result into Splits, with the help of copies and holdout
batches    shuffles the training Split, and has augment vary it
"""
