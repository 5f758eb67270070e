"""The fast mode. Nobody has to read it: it computes what the layers say, only sooner.

trace.py      runs a layer's functions on symbolic tensors, and so gets a list of operations
rewrite.py    rewrites that list: im2col and gemm become a convolution, steps are fused
lowering/     turns each operation into calls of kernels/, strip by strip
program.py    puts those calls on a tape, which runtime/ replays on several threads
"""

from darkpy.engine import sources  # noqa: F401 (it must see the files before they are imported)
