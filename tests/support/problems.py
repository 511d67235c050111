"""Problems built without the loop, and a description of a card that tests can compile for without having it."""

from tunefork import Adapter, Device, Problem, Space, lookup

H100 = Device(
    "cuda", "H100", vendor="nvidia", arch="sm_90", processors=132, warp_size=32, shared_bytes=232448, l2_bytes=50 << 20
)


def make_problem(space=None, adapter="python", **fields):
    defaults = {"name": "kernel", "fn": None, "device": H100}
    return Problem(adapter=lookup(Adapter, adapter), space=space or Space(x=[1]), **{**defaults, **fields})
