"""The store: tuning results on disk, in format 1. It knows nothing of plans, strategies or heuristics.

A store is a folder of JSON files, laid out as `<kernel>/<edition>/<key>/`. A fault in a file is a warning and a miss,
never an error in the user's program. Its words are:

- key: what identifies one tuning problem, which is an edition and the sizes and types of one call.
- edition: one version of a kernel's source, on one model of device, with one toolchain.
- record: one finished search, with all its trials. A log holds the trials of a search that has not finished.
- recorded call: the arguments of a real call, kept by the mode `record` so that it can be tuned later.
- portable value: a hashable value that JSON keeps whole. Any other value is stored as a label and a digest.
- pin file: a single file with only the winners, which serves as a read-only store.
- bundle: a single file with winners and binaries. It is code, and never part of a store.
- import: configs that another tool found, which searches try early.
- rule: which config of a sweep's cover runs at which sizes.

Read `keys`, `records` and `folders` first. `files` does the reading and writing, and `digest` hashes code and values.
`causes`, `texts` and `location` keep the program's data out of the store and from other users.
"""
