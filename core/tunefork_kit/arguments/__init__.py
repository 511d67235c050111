"""Protects what a call can change: its arguments, and the random state.

Words: the *arena* is one allocation that a worker can open. A *block* is the copy in it of one stretch of the caller's
memory, with a *guard* on each side that shows a write out of bounds. A *slot* is one array inside a block. *Poison* is
the bytes that fill an output which already held the answer.

Read these in order:

    layout         where the blocks and slots lie
    packed_call    the call as a pickle, with slots in place of arrays
    arena          the allocation
    copies         restoring it, and seeing what a run wrote
    returned       what a run returned, on its way back

`addresses` and `reach` follow numbers that are pointers. Where there is no room for copies, `loans` shares what is
only read, and `backup` stands in for the rest. `snapshot` keeps a call for a search in the background.
`randomness`, `torch_settings` and `autograd` keep the state around a call as the caller had it.
"""
