"""Disposable processes, so that a crash or a hang costs one trial. Nothing here knows of tensors or devices.

Words: a *worker* holds one object, its *service*, and answers calls of that object's methods. Workers are forked from
a *fork server*, which has done their slow imports. A *parked* worker waits, idle, for the next run.

Read `worker` first, then `fork_server` for the other side, and then `pool`. `channel` and `waiting` carry the messages.
`cores` counts the usable cores, and `device_lock` has the tuners of one host take turns.
"""
