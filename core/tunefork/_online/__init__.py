"""Functions that tune themselves as they are called: `autotune`, `choose` and `install`.

Words: a *key* is the values of a call that decide its config, with sizes rounded to *buckets*. A *tuner* makes one
*choice* for each key. The *mode* says how: by a search, or with a *guess*, which is a config chosen without timing. An
*attempt* is one way to search. An *interim* config runs until the winner is known.
A *takeover* puts tunefork in place of another library's autotuner.

    decorators    hand a function to its adapter, which makes a tuner for it
    tuner         `pick` decides a new key. Read it first.
    decider       its base class, which decides while the call waits
    modes         what each mode may do
    call          `Call`, `Attempt` and `Choice`, which an adapter and its tuner exchange
    policy        the settings, and how they make a key and a plan of a call
    background    `wait`, `compile_ahead`, and the searches that a call does not wait for
    deploying/    bundles, and early compiles from a store
    plain/        which launches with no autotuner are taken over: `--all` and `override`
    profiling/    where the GPU's time goes, and which of its kernels are tuned
    monitoring/   notices a winner whose real times are far from the one that it won with
    retuning/     tunes such a winner again
    strict        guesses that must pass a check first
    guesses, record, buckets, met_keys, faults
    takeover      `install`, with `run_session`, which carries settings and the summary between processes
"""
