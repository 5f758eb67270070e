"""How Python becomes machine code, and how that is recorded and run on several threads."""
