"""What a search takes from the store, and what it leaves there.

stored_search   this very search: its finished record, its log, and resuming it. Read it first.
related         searches of other shapes and devices, which a strategy can learn from
prediction      the configs that those and the heuristics expect to be fastest
seeds           configs that were imported from other tools
misses          why the store has no answer, in words
"""
