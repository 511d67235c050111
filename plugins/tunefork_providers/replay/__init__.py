"""Replays recordings, so that a search runs in milliseconds, with no GPU, against real measurements.

A recording is a file of measured configs, behind the contract `kit.Recording`. Read `provider.py` first. `table.py`
reads a recording from CSV, and other plugins read other formats. `compare_command.py` races strategies on recordings.
"""
