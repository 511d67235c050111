"""Spares a program's start its compiles.

bundling   connects a process to the bundle that it runs from, or to the one that is being made of it
last_run   with only a store, compiles the winners of the program's last run early
"""
