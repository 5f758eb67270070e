"""Dividing a data set, so that no image is scored by a net that has learnt its near relations.

dataset.py      from listings to the splits that training uses
split.py        one of those splits
holdout.py      chooses the validation images and the folds, in whole groups
groups.py       finds those groups, as families and as look-alikes (look_alikes.py)
checksums.py    knows a run's training images again
"""
