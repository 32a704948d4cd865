"""The .html map, in a real browser."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import ferrule

pytest.importorskip("plotly")
playwright = pytest.importorskip("playwright.sync_api")
BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome", "chrome"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium on PATH")

FLAGS = [
    "--disable-gpu", "--enable-unsafe-swiftshader", "--disable-quic", "--no-first-run",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]  # fmt: skip
NAMES = [
    "</script><script>document.title=1<!--",
    "<b>bold</b> &amp; <img src=x.png>",
    "\"double\" 'single' \\ `${x}` $script",
    "%{x} $x^2$ <br> <a href='x'>",
    "日本語 Привет می\u200cخواهم 🙂",  # noqa: RUF001
]
PLACES = np.array([[-9, 0], [9, 0], [0, 6], [0, -6], [0, 0]], float)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Five named clusters of 5 to 9 rows, and a crowd of thirty others in a small space."""
    folder = tmp_path_factory.mktemp("page")
    crowd = np.array([[5 + x / 6, 4 + y / 6] for x in range(6) for y in range(5)])
    cluster = np.r_[np.repeat(range(5), range(5, 10)), 5:35]
    start, names = np.r_[PLACES, crowd], [*NAMES, *(f"one of a crowd {n}" for n in range(30))]
    table = pa.table({"name": [names[at] for at in cluster], "v": start[cluster].tolist()})
    result = ferrule.kmeans(table, 35, init=start, device="cpu")
    result.plot(folder / "map.html", layout="pca", label="name")
    assert [path.name for path in folder.iterdir()] == ["map.html"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER, args=FLAGS)
        page = browser.new_page(offline=True, viewport={"width": 900, "height": 500})
        asked, faults = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.goto((folder / "map.html").as_uri())
        page.wait_for_selector("body.ready")
        yield page, asked, faults
        browser.close()


@pytest.fixture
def page(opened):
    page, asked, faults = opened
    yield page
    assert (asked, faults) == ([page.url], [])


def position(page, cluster):
    """Of the cluster's first point, in pixels."""
    return page.evaluate(
        """(cluster) => {
            const data = JSON.parse(document.querySelector("#content").textContent);
            const at = data.cluster.indexOf(cluster), map = document.querySelector("#map");
            const box = map.getBoundingClientRect(), { xaxis, yaxis } = map._fullLayout;
            return [box.x + xaxis.l2p(data.x[at]), box.y + yaxis.l2p(data.y[at])];
        }""",
        cluster,
    )


def captions(page):
    boxes = page.locator("#captions div:visible").evaluate_all(
        "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
    )
    for at, a in enumerate(boxes):
        for b in boxes[:at]:
            beside = a["right"] <= b["left"] or b["right"] <= a["left"]
            assert beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    return page.locator("#captions div:visible").all_text_contents()


def test_names_stay_text_in_captions_the_list_and_on_hover(page):
    expected = [f"{number}: {name}" for number, name in enumerate(NAMES)][::-1]
    assert captions(page)[:5] == expected
    assert page.locator("nav button :first-child").all_text_contents()[:5] == expected
    for number, name in enumerate(NAMES):
        page.mouse.move(*position(page, number))
        playwright.expect(page.locator("#tip div")).to_have_text(name)
    assert page.title() == "35 clusters: 65 rows"
    assert page.locator("b, img, br, a[href]").count() == 0


def test_a_click_picks_out_a_cluster_and_webgl_draws_only_it_in_colour(page):
    from io import BytesIO

    imread = pytest.importorskip("matplotlib.image").imread

    def coloured():
        image = imread(BytesIO(page.screenshot(style="#captions, #tip { display: none }")))
        spots = (position(page, number) for number in range(5))
        return [bool(np.ptp(image[int(y), int(x), :3]) > 0.1) for x, y in spots]

    assert coloured() == [True] * 5
    page.mouse.click(*position(page, 1))
    playwright.expect(page.locator("#captions div:visible")).to_have_text([f"1: {NAMES[1]}"])
    assert coloured() == [False, True, False, False, False]
    page.locator("nav button").first.click()
    playwright.expect(page.locator("#captions div:visible")).to_have_text([f"4: {NAMES[4]}"])
    page.keyboard.press("Escape")
    playwright.expect(page.locator("#captions div:visible").nth(4)).to_be_visible()


def test_zooming_in_makes_room_for_more_captions(page):
    before = sum("crowd" in caption for caption in captions(page))
    page.mouse.move(*position(page, 17))
    for _ in range(12):
        page.mouse.wheel(0, -200)
    page.wait_for_function("document.querySelector('#map').layout.xaxis.range[1] < 0.999")
    page.wait_for_function(
        """(before) => [...document.querySelectorAll("#captions div:not([hidden])")]
            .filter((one) => one.textContent.includes("crowd")).length > before""",
        arg=before,
    )
    assert f"0: {NAMES[0]}" not in captions(page)
    page.locator(".modebar-btn").last.click()
    playwright.expect(page.locator("#captions div:visible").nth(4)).to_have_text(f"0: {NAMES[0]}")
