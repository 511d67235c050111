"""In mode `background`, notices a winner whose real calls take far from the time that it won with.

Words: a *sample* is the time of one real call. Several that agree make a *suspicion*, which `retuning` follows up.

    monitor    samples a winner's calls. Read it first.
    evidence   when samples amount to a suspicion, and how often that may happen
"""
