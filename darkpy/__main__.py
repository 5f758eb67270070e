"""`python -m darkpy` is the `darkpy` command."""

from darkpy.cli import main

if __name__ == "__main__":
    main(prog_name="darkpy")
