"""Turns a bench into a provider's run: how often to sample each config, and how to pick the winner. It needs no device.

Words: an *entry* is the configs that share one binary. *Screening* checks each entry and times it roughly. The
*baseline* is the first usable config. A *mark* is one more measurement of it, which shows *drift* in the device's
speed. In the *final*, the best entries take turns until their order is settled.

Read `run` first, and then `screening`. `sampling`, `drift` and `final` are the statistics, on plain floats. `entries`
makes the trials, `timers` picks a timer from those that plugins offer, and `untimed` serves a run that only checks.
"""
