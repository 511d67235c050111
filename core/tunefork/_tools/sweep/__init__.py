"""`tunefork.sweep`: tunes one kernel at many shapes.

A shape gives each of a kernel's sizes a value. A cover is a few configs that together serve all the shapes well, and a
nominee is a config that is measured at every shape to see whether it belongs in the cover. A rule says which config of
the cover runs at any sizes.

Read `run` first. `shapes` reads what the user asked for, with `files` for tables and profiles. `cover` picks the cover,
`rule` makes its rule, and `results` holds the outcome.
"""
