"""`tunefork.verify`: checks a kernel's configs at awkward shapes, and times nothing.

A case is one shape in one dtype. A counterexample is a config with a case at which it fails. A witness is a config that
runs beside the ones in question, to vote on the answer or to show that the case can be run at all.

Read `run` first. `shapes` lists the cases, `configs` the configs, and `batches` says which run together. `calls` makes
the call for a case, `verdicts` reads the judge's trials, and `shrink` makes a failing case small. `tally` adds it all
up, `results` holds the outcome, and `commands` spells how to repeat a part of it.
"""
