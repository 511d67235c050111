"""The only place where the core names plugins that ship with it."""

STRATEGY = "auto"
"""It is recorded in results and hashed into stores, so it has no plugin's name before it."""
PROGRESS = "results/progress"
TABLE = "table"
REPLAY = "providers/replay"
CSV_RECORDING = "providers/recorded"
