"""What the core needs of the operating system and of the process that it runs in. It knows nothing of tuning's records.

boundary     hides tuning from the program: its PyTorch modes, its signal handlers and its forks
decoding     turns a file's bytes into text
files        replaces a file whole, and lets one writer at a time edit it
locks        a lock among threads and processes
packages     tells an installed package from the user's own code
project      reads tunefork's table in pyproject.toml
recomputing  tells whether activation checkpointing may still run a call again
scripts      names and runs a Python file of the user's
slices       runs jobs beside the program, in short slices of its time
stopwatch    the contract for timing a call of the program's own
workers      tells a worker from the program
"""
