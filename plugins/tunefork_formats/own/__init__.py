"""The formats that tunefork defines: pin files, a Python module of winners, and CSV recordings.

Read `pin.py` first.
"""
