"""Everything that touches the numbers. Kernels know arrays, and nothing of cfgs or layers.

To learn what is computed:     twins, im2col, gemm, losses, batchnorm, optimisers
To learn how it is done fast:  tile, gemm_block, strips, maps, pointwise, convolution/
To learn how Python gets run:  tape, threads, memory, jit, simd, native
"""
