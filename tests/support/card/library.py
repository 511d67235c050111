"""Builds the scripted libcuda."""

import os
import re
import subprocess
from pathlib import Path

import triton

from tunefork_providers.cuda import driver

NVIDIA = Path(triton.__file__).parent / "backends" / "nvidia"


def build(folder):
    """Returns the environment variables with which child processes find it."""
    sources = [NVIDIA / "driver.c", NVIDIA / "driver.py", Path(driver.__file__)]
    names = {name for source in sources for name in re.findall(r"\bcu[A-Z]\w+", source.read_text())}
    names |= {f"{name}_v2" for name in names}
    names -= {"cuEventElapsedTime"}
    rest = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names)
    # The header may rename this one, while ctypes asks for it by its old name.
    rest += "__attribute__((weak)) int cuEventElapsedTime(float *ms) { *ms = 0.125f; return 0; }\n"
    (folder / "rest.c").write_text(rest)
    scripted = Path(__file__).parents[1] / "scripted_driver.c"
    flags = ["-shared", "-fPIC", f"-I{NVIDIA / 'include'}", "-o", "libcuda.so.1"]
    subprocess.run(["cc", scripted, "rest.c", *flags], cwd=folder, check=True)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    search = ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": search, "TRITON_LIBCUDA_PATH": str(folder), "TRITON_CACHE_DIR": str(folder)}
