"""The engine's kernels. They know arrays, and nothing of cfgs, layers or traces.

Start with tile.py, in which nearly all multiplications happen, and maps.py, which says how feature
maps lie in memory. convolution/correlate.py puts the two together.
"""
