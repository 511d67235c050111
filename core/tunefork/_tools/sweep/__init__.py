"""`tunefork.sweep`: tunes one kernel at many shapes.

A shape gives each of a kernel's sizes a value. A cover is a few configs that together serve all the shapes well, and a
nominee is a config that is measured at every shape to see whether it belongs in the cover.

Read `run` first. `shapes` reads what the user asked for, `cover` picks the cover, and `results` holds the outcome.
"""
