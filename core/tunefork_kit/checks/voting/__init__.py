"""The truth of a run that has no reference.

Words: configs that agree on an output form a *group*. If there is more than one, the vote has *split*, and each group
is a *side*. Sides that turn out to give the same answer, but for rounding or layout, form a *camp*.

Read `by_vote` first. `vote` does the counting. `split` decides a split vote, by the experiments in `sides`, and by
`partials` for outputs that hold a result for each tile.
"""
