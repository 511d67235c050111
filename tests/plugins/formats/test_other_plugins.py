"""Another package adds a format to replay and a format to export, with public names alone."""

import json

from support.command import tunefork, write_plugin

PLUGIN = """
import attrs
from tunefork import Config, Exporter, Trial, hookimpl, kit

@attrs.frozen
class Times:
    path: object
    text: str
    tunables = ("x",)
    shapes = [{}]

    def trials(self, shape):
        return {Config({"x": x}): Trial({"x": x}, "ok", float(time)) for x, time in enumerate(self.text.split())}

    def label(self, name):
        return None

    def __tunefork_identity__(self):
        return self.text

class TimesFile(kit.RecordingSource):
    suffixes = (".times",)

    def read(self):
        return Times(self.path, kit.read_text(self.path, 1000))

@attrs.frozen
class Winners(Exporter):
    prefix: str = ""

    def export(self, records, out, replace):
        kit.write_file(out, "".join(f"{self.prefix}{each.result.best.config}" for each in records))
        return [out]

@hookimpl
def tunefork_kernels():
    return {"times": TimesFile}

@hookimpl
def tunefork_exporters():
    return {"winners": Winners}
"""


def test_its_recording_is_tuned_and_compared_and_its_format_is_exported(tmp_path):
    def run(*arguments):
        done = tunefork(*arguments, path=tmp_path, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    write_plugin(tmp_path, "mine", PLUGIN)
    (tmp_path / "a.times").write_text("3 1 2")
    run("tune", "a.times", "--store", "kept")
    run("export", "winners:prefix=best_", "--store", "kept", "-o", "out.txt")
    assert (tmp_path / "out.txt").read_text() == "best_x=1"
    compared = json.loads(run("compare", "a.times", "--strategy", "random", "--seeds", 1, "--json"))
    assert compared["scores"]["a.times"]["random"][-1] == 1
