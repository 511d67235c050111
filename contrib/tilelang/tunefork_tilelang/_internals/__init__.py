"""Every use of TileLang, TVM and TVM-FFI, whose names are mostly private.

`kinds` and `importing` load none of them. `tracing` leads from a factory to IR, `compiling` from IR to a library, and
`calling` launches one in a worker. `settings` reads what the program has told TileLang.
"""
