"""`autotune` for a compiled language that has no autotuner to follow. It joins `_online` to the kit's copies of arrays.

compiled_tuner   `CompiledTuner`, which decides a new key. Its docstring has a whole example.
choices          `Choices`, which remembers what it decided, and answers for known keys
"""
