import hashlib
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunefork._store import bundles
from tunefork._store.bundles import BadBundle, Bundle, Contents, write_bundle
from tunefork._store.pins import spell_pins
from tunefork.kit import BundledEntry

CONTENTS = Contents(
    settings={"bucket": "pow2"},
    pins=spell_pins([]),
    entries={("triton", "ab12"): BundledEntry({"name": "add"}, {"add.cubin": b"code" * 99, "add.json": b"{}"})},
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    write_bundle(path := tmp_path_factory.mktemp("bundle") / "app.bundle", CONTENTS)
    return path


def rewritten(path, change):
    """The bundle with a changed manifest or members, and a comment that fits."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(manifest := json.loads(members["manifest.json"]), members)
    members["manifest.json"] = json.dumps(manifest).encode()
    with zipfile.ZipFile(other := path.with_name("other.bundle"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = hashlib.sha256(members["manifest.json"]).hexdigest().encode()
        for name, content in members.items():
            archive.writestr(name, content)
    return other


def test_it_reads_back_whole_and_the_same_contents_give_the_same_bytes(path, tmp_path):
    write_bundle(tmp_path / "again", Bundle(path).contents())
    assert (Bundle(path).contents(), (tmp_path / "again").read_bytes()) == (CONTENTS, path.read_bytes())


@given(st.data())
def test_a_damaged_or_cut_file_is_refused_or_reads_the_same(path, data):
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= data.draw(st.integers(1, 255))
    (other := path.with_name("damaged")).write_bytes(content[:at] if data.draw(st.booleans()) else content)
    try:
        read = Bundle(other).contents()
    except BadBundle:
        return
    assert read == CONTENTS


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest, members: manifest.update(version=2), "format 2, from a newer tunefork"),
        (lambda manifest, members: manifest.pop("binaries"), "the field 'binaries' is missing"),
        (lambda manifest, members: members.update({"binaries/triton/ab12/add.cubin": b"other"}), "its digest"),
        (lambda manifest, members: members.pop("pins.json"), "it has no pins.json"),
        (lambda manifest, members: manifest["binaries"][0].update(entry=".."), "not a plain file name"),
        (lambda manifest, members: manifest["binaries"][0].update(files={"../../x.so": ""}), "not a plain file name"),
        (lambda manifest, members: manifest["binaries"][0].update(files={"/tmp/x.so": ""}), "not a plain file name"),
    ],
)
def test_a_bad_bundle_is_refused_with_its_cause(path, change, cause):
    with pytest.raises(BadBundle, match=cause):
        Bundle(rewritten(path, change)).verify()


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_UNPACKED_BYTES", "MAX_MEMBER_BYTES", "MAX_MEMBERS"])
def test_one_past_a_limit_is_neither_read_nor_written(path, monkeypatch, limit):
    monkeypatch.setattr(bundles, limit, 2)
    with pytest.raises(BadBundle, match=r"larger than|more than"):
        Bundle(path)
    with pytest.raises(bundles.UsageError, match=r"larger than|more than"):
        write_bundle(path.with_name("large"), CONTENTS)
    assert not path.with_name("large").exists()


def test_other_files_are_no_bundles(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model.pt", "")
    for content, cause in (
        (buffer.getvalue(), "no manifest.json"),
        (b"", "not a file that"),
        (b"{}", "not a file that"),
    ):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(BadBundle, match=cause):
            Bundle(tmp_path / "file")
    for name, cause in (("absent", "does not exist"), (".", "not a plain file")):
        with pytest.raises(BadBundle, match=cause):
            Bundle(tmp_path / name)
