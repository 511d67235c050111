"""Every use that the core makes of private names of other libraries. It imports none that the program has not."""
