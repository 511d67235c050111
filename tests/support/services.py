"""Services for real workers to hold."""

import os
import signal
import subprocess
import sys
import time

from tunefork_kit.isolated.in_worker import Compiler, Runner


class Inspectable:
    def modules(self):
        return set(sys.modules)


class InspectableCompiler(Inspectable, Compiler):
    pass


class InspectableRunner(Inspectable, Runner):
    pass


class Errand:
    def __init__(self, start_s=0.0):
        time.sleep(start_s)

    def pid(self):
        return os.getpid()

    def surroundings(self):
        return os.getcwd(), sys.path, os.environ.get("ERRAND"), getattr(sys.modules["__main__"], "__file__", None)

    def start_child(self):
        return subprocess.Popen(["sleep", "600"]).pid

    def compile(self, what, seconds=0.0):
        time.sleep(seconds)
        if what == "raise":
            raise ValueError("bad tile")
        if what == "abort":
            print("LLVM ERROR: out of registers", file=sys.stderr, flush=True)
            os.abort()
        if what == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if what == "exit":
            sys.exit(7)
        return what
