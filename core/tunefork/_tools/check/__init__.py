"""The command `tunefork check`: rechecks whether stored winners are still right, and still as fast.

An entry is a record with what is needed to run it again. A subject is what was tuned, whatever the versions of its
source and toolchain. An outcome is the verdict on one record.

Read `run` first, which runs the winners again. `history` groups records into subjects and compares two stores,
`sources` finds the code that a record names, and `rule` says when a time counts as slower.
"""
