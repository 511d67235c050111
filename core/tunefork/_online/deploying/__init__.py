"""Spares a program's start its compiles and searches.

bundling   connects a process to the bundle that it runs from, or to the one that is being made of it
dispatch   follows the rule that a sweep has left, for a key with no winner
last_run   with only a store, compiles the winners of the program's last run early
"""
