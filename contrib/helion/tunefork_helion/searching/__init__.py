"""The search of a Helion space.

Read `strategy` first. It takes its first configs from `openings`, models the space through `views`, and asks `pace` how
far to run ahead.
"""
