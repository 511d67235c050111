"""Tools that work on many searches or on a whole store, built on the rooms below.

Only the public modules and the command line import this folder, and no tuning passes through it. Each part stands
alone, but for `stored`, which the others use, so read that first.

- `stored` lists the store's records for reports and exports.
- `why` sets a winner beside its baseline and the device's ceilings.
- `exchange` writes pin files, merges stores, and imports the configs that other tools found.
- `sweep` tunes one kernel at many shapes.
- `check` is the command `tunefork check`, which rechecks stored winners.
- `verify` checks a kernel's configs at awkward shapes.
- `optimize` shares a budget among a program's kernels, and says what that has changed.
"""
