"""Start-up code for the processes below `tunefork run`, which puts this folder on their PYTHONPATH.

The modules here run as top-level modules, perhaps in a Python that lacks tunefork. So they use no relative import, and
import nothing of tunefork until the program imports a kernel library. A session is one `tunefork run`, described by the
JSON in the variable `TUNEFORK_RUN`.

Read `sitecustomize` first. `_tunefork_imports` waits for the kernel library's import, and `_tunefork_exit` has the
summary printed at the end.
"""
