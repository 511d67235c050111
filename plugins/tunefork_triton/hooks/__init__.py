"""The user's code that runs before a launch: hooks, and grid functions. `steps` is the way in."""
