import json
import re

import pytest

from support.command import tunefork
from support.scripted import Meter, tune


def store_one(name, n, fn=lambda n, x: 0):
    fn.__name__ = fn.__qualname__ = name
    tune([{"x": 4}, {"x": 2}, {"x": 0}], fn=fn, args=(n,), provider=Meter(lambda x: x or "crash"))


def listed(*arguments):
    return [
        (each["kernel"], each["key"]["n"])
        for each in json.loads(tunefork("show", "--json", *arguments).stdout)["records"]
    ]


@pytest.fixture(autouse=True)
def filled(store):
    for name, n in (("scan", 100), ("scan", 20), ("norm\x1b[2J", 1)):
        store_one(name, n)


def test_it_lists_records_and_explains_one():
    listing = tunefork("show").stdout
    assert re.findall(r"(\S+) +\w{6} +n=(\d+) .* 2.00 us +x=2", listing) == [
        (r"norm\x1b[2J", "1"),
        ("scan", "20"),
        ("scan", "100"),
    ]
    explanation = tunefork("show", listing.splitlines()[2].split()[0][:6]).stdout
    for fact in ("n=20", "2 ok, 1 crash", "4.00 us  x=4", "such as x=0: scripted", "python 3"):
        assert fact in explanation
    assert "speed-up" not in explanation  # It has no default, so nothing says what the user would have run.


def test_prune_takes_what_is_selected_and_nothing_that_it_cannot_read(store):
    store_one("scan", 100, lambda n, x: 1)
    for offset in (1, 2):  # Two closures of one name, both in use.
        tune([{"x": 1}], fn=lambda n, x, offset=offset: offset, args=(1,), provider=Meter())
    assert listed("--prune", "--older-than", "1d") == []
    assert listed("--prune", "--superseded") == [("scan", 100)]
    assert listed("--prune", "scan") == [("scan", 20), ("scan", 100)]
    assert len(listed("--prune", "<lambda>")) == 2
    (record,) = store.rglob("*-*.json")
    record.write_text('{"version": 2}')
    assert listed("--prune", "--all") == []
    assert record.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prune"], "say what to prune"),
        (["scam"], "its kernels are"),
        (["--older-than", "old"], "time"),
        (["--prune", "--older-than", "90"], "needs a unit"),
        (["--store", "typo"], "does not exist"),
    ],
)
def test_a_bad_selection_is_refused(arguments, message):
    done = tunefork("show", *arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(listed()) == 3


def test_a_damaged_key_file_hides_no_record(store):
    for path in store.rglob("key.json"):
        path.write_text("")
    assert len(listed()) == 3


def test_a_store_given_as_a_name_gets_the_flag_that_it_needs(store):
    tune({"x": [1]}, provider=Meter())
    assert "give it as --store" in tunefork("show", str(store)).stderr
