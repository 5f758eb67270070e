"""Everything that touches the numbers. Kernels know arrays, and nothing of cfgs or layers."""
