"""The strategy `model`: Bayesian optimisation with a Gaussian process.

The pool is the configs under consideration, and a place is an index into it. The prior is what is expected of a config
before any trial. A feature is one coordinate of a config, and a trend is a feature that times may follow in a straight
line.

Read `strategy` first, which says when to stop, then `surrogate`, which picks the next config. That is built on `prior`,
`encoding` and `gaussian_process`. Only `strategy` is imported before a search starts, as the rest needs NumPy.
"""
