"""Tunes a winner again in the background, on a copy of a real call, once `monitoring` has a suspicion.

Much else than data can cause one, such as a warm cache or other work on the device. So the winner is first *retimed*:
timed alone, as it was when it won.

    job        retimes the winner, has its key searched again, and puts the new winner in place. Read it first.
    records    which winners may be replaced, and the search that replaces their record
"""
