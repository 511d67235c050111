"""One search: from a call of `tune` to its result.

Words: a *plan* is a problem with its plugins and its place in the store. The *feed* hands configs from the strategy to
the provider. *Advice* is all the heuristics that apply, asked as one. A *target* is a kernel that is named by text.

Read these from the top down:

    tune        takes the user's arguments
    describe    makes a `Problem` of them
    plan        answers from the store, or takes the key's lock and starts the loop
    loop        runs the provider, and passes each trial on to the store and the handlers
    feed        draws configs from the strategy, within the budgets

They lean on `settings` and `environment` (the values, and where unset ones come from), `heuristics`, `targets`,
`checking` (a run that times nothing), `inputs` (files that must not be overwritten), `rematch` and `history`
(what a search takes from the store).
"""
