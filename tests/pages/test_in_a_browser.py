"""Chromium opens each page from the disk, as a user would after copying it."""

import contextlib
import json
import shutil

import pytest

import tokenmill
from tests.support import builds
from tests.support.streams import saved_at
from tokenmill.tokens.compose import repeat

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on the PATH."
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as started:
        yield started


@contextlib.contextmanager
def opened(browser, path, scheme="light"):
    seen = []
    with browser.new_context(color_scheme=scheme, offline=True) as context:
        page = context.new_page()
        for event in ("console", "pageerror", "dialog", "popup"):
            page.on(event, lambda what: seen.append(str(what)))
        page.on("request", lambda request: seen.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert page.title().endswith("tokenmill")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert seen == [path.as_uri()]


@pytest.mark.parametrize(("scheme", "paper"), [("light", "255, 255, 255"), ("dark", "18, 21, 26")])
@pytest.mark.parametrize("name", ["data.html", "step.html"])
def test_a_click_opens_each_text(browser, site, markup, name, scheme, paper):
    with opened(browser, site[0] / name, scheme) as page:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == f"rgb({paper})"
        for part in page.locator("details").all():
            text = part.locator("pre").first
            if part.get_attribute("open") is None:
                assert not text.is_visible()
                part.locator("summary").click()
            assert text.is_visible()
        assert markup in page.inner_text("main")
        assert page.get_by_role("link", name="https://a.example/page?q=1&r=2").first.is_visible()


def test_a_step_of_512_rows_of_8k_is_read_by_keyboard(browser, site, tmp_path):
    view = site[0] / "clean"
    data = repeat(tokenmill.open_tokens(view), 50)
    state = saved_at(tokenmill.TokenStream(data, "8k", 512), 1)
    tokenmill.show(data, state=state, tokenizer=view, html=tmp_path / "big.html")
    with opened(browser, tmp_path / "big.html") as page:
        rows = page.locator("details")
        assert rows.count() == 512
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        assert [rows.nth(n).locator("pre").first.is_visible() for n in (0, 1)] == [False, True]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Pages of 14 sources with long names, a long column name, and Hebrew with a Latin word."""
    folder = tmp_path_factory.mktemp("awkward")
    column, files = "a_very_long_name_of_a_column_" * 4, {}
    for number in range(14):
        files[f"common_crawl_snapshot_filtered_high_quality_{number:02d}"] = file = (
            folder / f"{number}.jsonl"
        )
        rows = [{"text": f"שלום Python עולם {n}", column: f"value {n}"} for n in range(40)]
        file.write_text("\n".join(map(json.dumps, rows)))
    given = {"source": files, "keep": column, "val_ratio": 0}
    data = tokenmill.build(None, folder / "data", builds.train(folder / "tok"), **given)
    tokenmill.inspect(data, html=folder / "data.html")
    state = saved_at(tokenmill.TokenStream(data, 64, 112, packing="documents"), 1)
    tokenmill.show(data, state=state, html=folder / "step.html")
    return folder


@pytest.mark.parametrize("name", ["data.html", "step.html"])
def test_a_narrow_window_is_readable(browser, awkward, name):
    with opened(browser, awkward / name) as page:
        page.set_viewport_size({"width": 375, "height": 700})
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert page.locator("dd").first.bounding_box()["width"] > 150
        clipped = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
        assert page.locator("tbody th, .line > span, .label").evaluate_all(clipped) == 0
        colours = "all => all.map(one => getComputedStyle(one, '::before').backgroundColor)"
        assert len(set(page.locator("th.key").evaluate_all(colours))) == 14


def test_hebrew_runs_from_right_to_left_around_a_latin_word(browser, awkward):
    left_of = """(pre, word) => {
        const range = new Range(), at = pre.firstChild.data.indexOf(word);
        range.setStart(pre.firstChild, at); range.setEnd(pre.firstChild, at + word.length);
        return range.getBoundingClientRect().left;
    }"""
    with opened(browser, awkward / "data.html") as page:
        text = page.locator("details[open] pre").first
        places = [text.evaluate(left_of, word) for word in ("עולם", "Python", "שלום")]
        assert places == sorted(places)


def test_shift_tab_keeps_the_focus_below_the_titles(browser, awkward):
    with opened(browser, awkward / "step.html") as page:
        page.locator("summary").last.focus()
        for _ in range(80):
            page.keyboard.press("Shift+Tab")
            titles = page.locator(".titles").bounding_box()
            assert page.locator(":focus").bounding_box()["y"] >= titles["y"] + titles["height"] - 1


def test_every_signal_of_a_passage_is_in_sight(browser, site, tmp_path):
    view = tokenmill.annotate(site[0] / "clean", tmp_path / "measured", signals=True)
    state = saved_at(tokenmill.TokenStream(view, 64, 2, overlong="split"), 1)
    tokenmill.show(view, state=state, html=tmp_path / "step.html")
    with opened(browser, tmp_path / "step.html") as page:
        page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
        columns = page.locator("dl").first
        assert "flaw" in columns.inner_text()
        assert columns.evaluate("one => one.scrollHeight <= one.clientHeight + 1")
        assert columns.bounding_box()["height"] < 250
