"""`tunefork show` lists, explains and prunes what a store holds.

An entry is one file of the store: a record, the log of an unfinished search, a recorded call, a dispatch rule, or an
import of another tool's configs.

Read `command.py` first. `entries.py` finds the entries, and `views.py` makes text and JSON of them.
"""
