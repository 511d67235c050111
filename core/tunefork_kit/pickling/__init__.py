"""Sends the user's functions and arguments to a process that must not import the user's modules.

Words: code travels *by value* if the other process may not import it. The *table* numbers the functions, classes and
constants that all pickles of a run share. A *stand-in* is an empty module in place of one of the user's. An object is
*changed by use* if running on it uses it up, as an iterator is, and one that the code may still reach is a *hazard*.

Read these in order:

    packer             the way in
    ledger             the table, and what travels by value
    pickler            the rules of all picklers; `reducers` has those for particular types
    value_picklers     arguments and replies
    code_pickler       functions, classes and modules; `bytecode` says which names they use
    stand_ins          the receiving side

`origins` tells the user's modules from installed ones, `sharing` says what may be shared between runs, and
`library_state` carries over what the program has set in installed packages.
"""
