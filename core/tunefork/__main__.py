"""Runs the command line for `python -m tunefork`."""

from .cli import main

main()
