"""The bench of every `HardwareProvider`: workers compile and launch, and the caller's process judges.

Words: a *job* is one run as workers get it. The *timing worker* is the one process that launches, and its *generation*
goes up when it is replaced. An *obstacle* is a reason why a call cannot go to a worker. A *confined* program must never
run in the caller's process. The *peer* is PyTorch's version of a kernel, which is timed for comparison.

Read these in order:

    opening         picks the bench
    bench           `WorkerBench`, which joins the next three to a judge
    workspace       the packed call and the arena
    compiles        a config's launch and binary
    launcher        launching and timing; `worker_state` says when memory is clean
    timing_worker   keeps a worker alive
    in_worker       the other side: what workers run

`ops` has the bench of functions that launch kernels. `reference` and `hooks` run the user's other functions.
`user_timed` has the benches of the timer `user`. `backlog` compiles for runs still to come, and `precompiling` for
another host. `ceilings` measures the device itself.
"""
