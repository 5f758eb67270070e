"""The fast mode: it traces the layers, rewrites the trace, and runs it as machine code."""
