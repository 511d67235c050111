"""Dispatch rules: which config of a sweep's cover runs at which sizes.

A sweep names its sizes as it likes, and a self-tuning function knows only its arguments. A rule joins the two:

- trait: one fact about a call's arguments, such as `x.shape[0]`, `x.dtype` or the integer `n`.
- step: the configs for all sizes up to some shape. A call is rounded up to the nearest step.

Read `rule` first. `traits` describes a function and its calls in the same way on both sides.
"""
