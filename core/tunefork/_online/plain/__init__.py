"""Plain launches: those of kernels that have no autotuner. An adapter asks here which of them it is to take over.

selection   `--all`, narrowed by `--only` and `--skip`
overrides   `tunefork.override`, and the same in pyproject.toml
formulas    a grid that is written as text
"""
