"""The page in real Chromium, offline. Any console message, or any request but that for the page, fails the test."""

import itertools

import attrs
import pytest

import tunefork
from support.reports import HOSTILE, UNPRINTABLE, hostile, result_of, searched
from support.screenshot import CHROMIUM, chromium
from tunefork import Trial
from tunefork_report.page import Page
from tunefork_report.runs import Run, runs_of

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH: apt-get install chromium")


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def offline(browser):
    return browser.new_context(offline=True)


@pytest.fixture
def show(browser, offline, tmp_path):
    faults, pages = [], []

    def opened(*results, details=24, html=None, **options):
        path = tmp_path / f"{len(pages)}.html"
        path.write_text(html or Page(details).html([Run(result) for result in results]), encoding="utf-8")
        pages.append(page := browser.new_page(offline=True, **options) if options else offline.new_page())
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for page in pages:
        page.close()
    assert faults == []


def cells(table, title):
    at = table.locator("thead th").all_text_contents().index(title)
    return table.locator(f"tbody tr:not(.remark) td:nth-child({at + 1})").all_text_contents()


def trials_of(page):
    return page.locator(".sortable").last


def is_in_view(element):
    """Whether it lies within the window, with nothing drawn over its middle."""
    return element.evaluate("""element => {
        const { left, right, top, bottom } = element.getBoundingClientRect();
        const seen = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
        return left >= 0 && right <= innerWidth && top >= 0 && bottom <= innerHeight && element.contains(seen);
    }""")


def follow(page, link):
    link.click()
    page.evaluate("new Promise(done => setTimeout(() => requestAnimationFrame(done)))")


def sort_by(table, title):
    table.get_by_role("button", name=title, exact=True).click()


@pytest.mark.parametrize("count", [10, 20_000])
def test_it_shows_every_part_and_sorts_all_the_trials(show, count):
    result = searched(count)
    page = show(result := attrs.evolve(result, default=result.baseline.config))
    assert page.locator("h3").all_text_contents() == [
        "The winner, to paste unchecked",
        "Winner against the default",
        "Best so far",
        "Which parameters matter",
        "Heat map",
        "Where the time went",
        "Drift",
        "Failures by cause",
        "Trials",
        "Setting",
    ]
    assert [chart.bounding_box()["height"] > 100 for chart in page.get_by_role("img").all()] == [True] * 4
    assert page.locator(".lead .big").text_content().startswith(f"{result.speedup:.2f}")

    table, numbered = trials_of(page), list(enumerate(result.trials, 1))
    by_time = [str(at) for at, trial in sorted(numbered, key=lambda pair: pair[1].time_us or 1e9) if trial.time_us]
    failed = [str(at) for at, trial in numbered if not trial.time_us]
    assert cells(table, "Tried") == (by_time + failed)[:20]
    sort_by(table, "Time")
    sort_by(table, "Time")
    assert cells(table, "Tried") == (by_time[::-1] + failed)[:20]
    assert table.locator("[aria-sort=descending]").all_text_contents() == ["Time"]
    table.get_by_role("button", name="BM", exact=True).press("Enter")
    assert cells(table, "BM") == [str(bm) for bm in sorted(trial.config["BM"] for trial in result.trials)[:20]]
    assert table.locator("[aria-sort]").all_text_contents() == ["BM"]


def test_it_filters_and_pages(show):
    result = searched(200)
    table = trials_of(show(result))
    sort_by(table, "Tried")
    table.get_by_role("button", name="Next").click()
    assert cells(table, "Tried") == [str(at) for at in range(21, 41)]
    assert table.get_by_role("status").text_content() == "Rows 21 to 40 of 200"
    table.get_by_role("searchbox").fill("bn=16 shared")
    wanted = [str(at) for at, t in enumerate(result.trials, 1) if t.error and t.config["BN"] == 16]
    assert cells(table, "Tried") == wanted != []
    table.get_by_role("combobox").select_option(label="ok")
    assert table.get_by_role("status").text_content() == "No row matches"


def test_the_filter_takes_terms_as_people_type_them(show):
    space = itertools.product([4, 8, 16], [(2, 1), (2, 10)], range(4))
    trials = [Trial({"num_warps": warps, "tile": tile, "x": x}, "ok", 1.0) for warps, tile, x in space]
    table = trials_of(show(result_of(*trials)))
    counts = {
        **dict.fromkeys(["num_warps = 4", "num_warps==4", "NUM_WARPS == 4,", "num_warps=4, ok"], 8),
        **dict.fromkeys(["num_warps=4,x=1", "num_warps = 4, x == 1"], 2),
        **dict.fromkeys(["num_warps=4,8", "num_warps = 4, 16"], 16),
        **dict.fromkeys(["tile=(2, 1), x=0", "tile = (2,1) x=0"], 3),
        "num_warps =": 24,
    }
    for typed, count in counts.items():
        table.get_by_role("searchbox").fill(typed)
        assert table.get_by_role("status").text_content().endswith(f" of {count}"), typed


def test_the_config_to_paste_comes_first_and_is_copied_whole(show):
    code = f"triton.Config({{'NAME': {'<b> ' * 600!r}}}, num_warps=4, pre_hook=clear)"
    page = show(searched(10, snippet=code, hooked=True), permissions=["clipboard-read"])
    assert is_in_view(page.get_by_role("button", name="Copy"))
    assert page.locator(".warning").count() == 0
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == code
    assert page.get_by_role("button", name="Copied").count() == 1


def test_a_config_whose_hook_is_not_known_cannot_be_run_as_it_is(show):
    card = show(result_of(Trial({}, "ok", 1), snippet="triton.Config({}, num_warps=4)", hooked=True)).locator(".paste")
    assert card.locator("pre").text_content() == "triton.Config({}, num_warps=4, pre_hook=YOUR_PRE_HOOK)"
    assert "wrong answer" in card.locator(".warning").text_content()


def test_failures_list_their_configs_and_a_narrow_window_keeps_causes_and_first_cells_in_view(show):
    result = searched(30)
    failed = [trial for trial in result.trials if trial.error]
    page = show(result, viewport={"width": 360, "height": 740})
    assert "4 configs failed. The cause: out of shared memory" in " ".join(page.inner_text(".notice.bad").split())
    follow(page, page.get_by_role("link", name="See the failures"))
    assert is_in_view(page.locator(".cause .why"))
    page.locator(".cause summary").click()
    members = page.locator(".cause .sortable")
    assert cells(members, "BM") == [str(trial.config["BM"]) for trial in failed]
    assert members.locator(".remark").all_text_contents() == [trial.error.partition("\n")[0] for trial in failed]

    table = trials_of(page)
    table.get_by_role("searchbox").fill("shared")
    for offset in (0, 1000):
        table.locator(".scroll").evaluate("(box, left) => { box.scrollIntoView(); box.scrollLeft = left }", offset)
        assert is_in_view(table.locator(".remark div").first)
        assert is_in_view(table.locator("th").first)
    assert table.locator(".scroll").evaluate("box => box.scrollLeft") > 100


def test_a_covers_table_and_its_grid_agree(show):
    def shape(size, *times_us):
        return result_of(*(Trial({"x": x}, "ok", each) for x, each in enumerate(times_us) if each), shape={"M": size})

    # The cover's config won nowhere, and the second search never tried it.
    cover = tunefork.Cover(configs=(tunefork.Config(x=2),), choices=(tunefork.Config(x=2),) * 2, losses=(0.1, 0.25))
    sweep = tunefork.Sweep((shape(1, 10, 30, 11), shape(2, None, 20)), cover=cover)
    page = show(html=Page(1).html(runs_of(sweep)))
    table = page.locator(".sortable").first
    assert (cells(table, "Cover's config"), cells(table, "Cover's loss")) == (["C1: x=2"] * 2, ["+10.0%", "+25.0%"])
    assert [text[:4] for text in cells(page.locator(".aside").first, "config C1")] == ["1.10", "1.25"]


def test_ragged_and_mixed_values_sort_with_numbers_first_and_gaps_last(show):
    configs = [{"v": "b"}, {}, {"v": 10}, {"v": (2, 1)}, {"v": None}, {"v": 9.5}, {"v": (10, 1)}]
    table = show(result_of(*(Trial(config, "ok", 1.0) for config in configs))).locator(".sortable")
    sort_by(table, "v")
    assert cells(table, "v") == ["9.5", "10", "(2, 1)", "(10, 1)", "None", "b", ""]


def test_hostile_text_stays_text_in_the_page_and_the_plots(show):
    page = show(hostile(), hostile(size=2), hostile(UNPRINTABLE))
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("window.ran") is None
    assert page.locator("img, b, [onerror]").count() == 0
    assert page.locator("script:not([type='application/json'])").count() == 1
    assert {HOSTILE, r"\x00\x1b[2J\u202e\udc80"} <= {*page.locator("h2").all_text_contents()}
    assert f"{HOSTILE}\n{HOSTILE}" in page.locator("pre").all_text_contents()
    assert HOSTILE in page.locator("#run-1 .remark").all_text_contents()
    drawn = page.locator("svg text").all_text_contents()
    assert {"<b>0", "$\\nope$", "$x$"} <= {*drawn}
    assert any(text.startswith("</script></svg>") for text in drawn)


def test_hostile_text_stays_text_in_a_notebook(show):
    failed = attrs.evolve(hostile(), trials=hostile().trials[2:])
    shown = [hostile(), failed, tunefork.Sweep((hostile(), failed)), hostile(UNPRINTABLE)]
    page = show(html="<meta charset=utf-8>" + "".join(each._repr_html_() for each in shown))
    assert page.locator("img, b, script").count() == 0
    assert [HOSTILE in table.locator("td").all_text_contents() for table in page.locator("table").all()[:3]] == [
        True
    ] * 3


def test_hundreds_of_results_are_listed_and_a_row_leads_to_its_run(show):
    sizes = itertools.product(["add", "mul"], range(150, 0, -1))
    results = [result_of(Trial({"x": m % 3}, "ok", m), name=name, shape={"M": m}) for name, m in sizes]
    page = show(*results, details=2)
    index = page.locator(".sortable").first
    assert index.get_by_role("status").text_content() == "Rows 1 to 20 of 300"
    assert cells(index, "Call") == [f"M={m}" for m in range(1, 21)]
    assert page.locator(".tiles").count() == 2
    assert page.locator(".tiles:visible").count() == 0
    index.get_by_role("searchbox").fill("mul m=150")
    index.get_by_role("link").click()
    assert "150.0 µs" in page.locator(".tiles:visible").text_content()

    # This one is not shown in full, and its row is on the fifth page of its kernel's table.
    index.get_by_role("searchbox").fill("add m=90")
    follow(page, index.get_by_role("link"))
    row = page.locator("#kernel-1 .sought td")
    assert (row.first.text_content(), is_in_view(row.first)) == ("M=90", True)


@pytest.mark.parametrize("kernels", [["add"], ["add", "mul"]])
def test_a_shape_names_its_kernel_and_both_its_link_and_back_return(show, kernels):
    results = [result_of(Trial({"x": 1}, "ok", m), name=name, shape={"M": m}) for name in kernels for m in range(1, 16)]
    page = show(*results, details=len(kernels), viewport={"width": 800, "height": 400})
    page.evaluate("scrollTo(0, 50)")
    link = page.locator(".sortable").first.get_by_role("link").first
    follow(page, link)
    way_back = page.locator("#run-1 nav")
    assert is_in_view(way_back)
    assert "add, all shapes / M=1" in " ".join(way_back.text_content().split())
    page.go_back()
    assert page.evaluate("new Promise(done => requestAnimationFrame(() => done(scrollY)))") == 50
    follow(page, link)
    follow(page, way_back.get_by_role("link").first)
    assert is_in_view(link)


def test_it_fits_a_phone_and_names_what_a_screen_reader_meets(show):
    page = show(searched(30), hostile(), viewport={"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("svg:not([role=img][aria-label]), th:not([scope])").count() == 0
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
    assert len(ids) == len(set(ids))
    spilling = """all => all.filter(text => {
        const [inner, outer] = [text, text.closest('svg')].map(each => each.getBoundingClientRect());
        return inner.left < outer.left - 2 || inner.right > outer.right + 2 || inner.bottom > outer.bottom + 2;
    }).map(text => text.textContent)"""
    assert page.eval_on_selector_all("svg text", spilling) == []


def test_the_best_trials_show_without_javascript(show):
    result = searched(30)
    table = trials_of(show(result, java_script_enabled=False))
    assert cells(table, "BM") == [str(trial.config["BM"]) for trial in result.ranked[:20]]


def test_a_profile_leads_the_page_and_its_rows_lead_to_their_kernels(show):
    tuned = tunefork.KernelTime("b", 3, 600, state="tuned", function="b", saved_us=90)
    profile = tunefork.Profile.of([tunefork.KernelTime(HOSTILE, 1, 400, state="left alone", why=HOSTILE), tuned])
    runs = [Run(attrs.evolve(searched(10), name=name, tensor_bytes=1e6, ceiling_gb_s=4000)) for name in "ab"]
    page = show(html=Page(24).html(runs, profile))
    assert page.locator("h3").first.text_content() == "The kernels that matter"
    assert page.locator("details.fold h2").all_text_contents() == ["b", "a"]
    table = page.locator(".sortable").first
    assert (cells(table, "Share"), cells(table, "State")) == (["60.0%", "40.0%"], ["tuned", "left alone"])
    table.get_by_role("link", name="b", exact=True).click()
    page.get_by_text("4,000, by a copy").first.wait_for(state="visible")
