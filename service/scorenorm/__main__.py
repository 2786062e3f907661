"""Runs the command line as `python -m scorenorm`."""

from scorenorm.cli import main

if __name__ == "__main__":
    main()
