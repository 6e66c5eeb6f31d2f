"""report.html, as a browser shows it."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from models import small_cnn
from support import needs

import alohac
from alohac.ir.expr import Call, Operand
from alohac.ir.graph import Graph, Node, Port, Value
from alohac.ir.module import Module
from alohac.ir.ops import Map
from alohac.ir.schedule import Buffer, Place, Run, Schedule, Wait
from alohac.ir.text.parser import load_module
from alohac.ir.types import TensorType
from alohac.passes.mapping.timeline import Span, Timeline
from alohac.report import Point, render_report

CHROMIUM = "/usr/bin/chromium"
HOSTILE = '"></title><script>alert(1)</script>'
SECTIONS = ["summary", "layers", "graph", "memory", "schedule"]
ESTIMATE = {
    "latency_s": 1.25e-3,
    "rate_hz": 800,
    "energy_j": 5e-5,
    "power_w": 0.04,
    "processors": 4,
    "memory_bytes": 4096,
    "basis": "Made up.",
}
MARKS_OUTSIDE = """() => [...document.querySelectorAll('svg > *')].filter(mark => {
    const box = mark.getBBox(), chart = mark.ownerSVGElement.viewBox.baseVal;
    return box.x < 0 || box.y < 0 || box.x + box.width > chart.width || box.y + box.height > chart.height;
}).map(mark => mark.outerHTML)"""


def made_up_timeline(schedule):
    spans, ticks = {}, [0.0]
    for step in schedule.steps:
        if isinstance(step, Run):
            time = (step.node.macs + 9 * step.node.output.type.size) * len(step.rows) / len(step.node.rows) * 1e-9
            spans[step] = Span(step, (step.core,), ticks[-1], ticks[-1] + time)
        is_over = isinstance(step, Wait) or not step.asynchronous
        ticks.append(max(ticks[-1], spans[getattr(step, "run", step)].end) if is_over else ticks[-1])
    return Timeline(list(spans.values()), ticks)


def report_of(manifest, module, points=()):
    return render_report({"estimate": ESTIMATE} | manifest, module, made_up_timeline(module.scheduled), points)


def made_up_points(count=60):
    chance, points = random.Random(0), []
    for index in range(count):
        latency = 1e-3 * 40 ** chance.random()
        energy, memory = 2e-6 / latency**0.6 * chance.uniform(1, 3), chance.randrange(90, 400) * 1024
        figures = {"latency": latency, "rate": 1 / latency, "energy": energy, "power": energy / latency}
        kind = "one-fits-all" if index == 0 else "pareto" if energy < 2.6e-6 / latency**0.6 else "evaluated"
        name = f"point {index}.yaml" if kind == "pareto" else ""
        points.append(Point(name, figures | {"memory": memory, "processors": 4}, "4 x ca at 400 MHz, q16", kind))
    return points


def compiled(folder, model, **options):
    build = alohac.compile(model, **options)
    build.save(folder)
    return build.manifest, load_module(folder / "source/final.air")


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Calibrated, spread over several cores, and with markup for names."""
    model = small_cnn()
    for index, node in enumerate(model.graph.node):
        node.name = f"{index}{HOSTILE}"
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    samples = {model.graph.input[0].name: np.random.default_rng(0).standard_normal([4, *shape], np.float32)}
    return compiled(tmp_path_factory.mktemp("split"), model, target="orlando", calibrate=samples, max_loss=10.0)


@pytest.fixture(scope="module")
def browser():
    needs(CHROMIUM)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-sandbox"])


@pytest.fixture(scope="module")
def show(browser, tmp_path_factory):
    """Opens a report, and checks what must hold for every one."""
    page, path = browser.new_page(), tmp_path_factory.mktemp("page") / "report.html"
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        assert (set(requests), complaints) == ({path.as_uri()}, [])
        assert page.locator("script").count() == 0
        assert page.evaluate(MARKS_OUTSIDE) == []
        return page

    return open_report


def visible_sections(page):
    return page.locator("section:visible").evaluate_all("sections => sections.map(section => section.id)")


def test_a_compile(show, split):
    manifest, module = split
    steps = [step | {"cpu_reason": HOSTILE} for step in manifest["steps"]]
    page = show(report_of(manifest | {"name": HOSTILE, "steps": steps, "estimate": ESTIMATE}, module))
    assert visible_sections(page) == SECTIONS
    assert page.title().startswith(HOSTILE)
    assert re.search(r"1\.25 ms\s+estimated", page.inner_text("#summary"))

    names = {step["name"] for step in steps}
    assert page.locator("#layers tbody tr").count() == len(names) < len(steps)
    assert page.locator("#graph .node:not(.port)").count() == len(names)
    assert f"Stays on the CPU: {HOSTILE}" in page.inner_text("#layers")
    assert manifest["quantization"]["layers"][-1]["format"] in page.inner_text("#layers")
    assert page.locator("#memory svg").count() == len(module.scheduled.memory_sizes())
    assert page.locator("#schedule .block").count() == len(module.scheduled.runs)
    assert set(page.locator("#schedule text.name").all_text_contents()) == {run.core for run in module.scheduled.runs}
    for section in ("graph", "memory", "schedule"):
        assert any(HOSTILE in tip for tip in page.locator(f"#{section} title").all_text_contents())

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


def test_an_exploration(show, split):
    points = made_up_points()
    points.append(replace(points[0], name="a#b.yaml", note=HOSTILE, kind="pareto"))
    page, pareto = show(report_of(*split, points)), [point for point in points if point.kind == "pareto"]
    assert visible_sections(page) == ["pareto", *SECTIONS]
    assert page.locator("#pareto circle.pareto").count() == 2 * len(pareto)
    assert page.locator("#pareto a").count() == len(pareto)
    assert page.locator("#pareto a").last.get_attribute("href") == "mappings/a%23b.yaml"
    for text in (HOSTILE, "latency (log scale)", "show the first Pareto point"):
        assert text in page.text_content("#pareto")

    show(report_of(*split, [Point("only.yaml", {"latency": 1e-3, "energy": 0, "memory": 64}, "", "pareto")]))


def test_the_page_of_a_real_search_is_deterministic_and_links_to_its_mappings(show, tmp_path):
    for name in "ab":
        alohac.explore(small_cnn(), target="snapdragon", algorithm="greedy", budget=8).build().save(tmp_path / name)
    first, second = ((tmp_path / name / "report.html").read_text() for name in "ab")
    page = show(first)
    assert first == second and visible_sections(page) == ["pareto", *SECTIONS]
    links = [tmp_path / "a" / link.get_attribute("href") for link in page.locator("#pareto a").all()]
    assert links == sorted((tmp_path / "a/mappings").iterdir())


def test_a_very_large_graph_is_capped(split):
    manifest, negate = split[0], Map(Call("neg", (Operand(0),)))
    values = [Value(TensorType.of(np.zeros(64, np.float32)))]
    for index in range(2000):
        values.append(Node(negate, values[-1:], f"{'block/' * 50}{index}").output)
    nodes, nbytes = tuple(value.producer for value in values[1:]), values[0].type.nbytes
    places = {value: Place(Buffer(nbytes, offset=index % 2 * nbytes)) for index, value in enumerate(values)}
    schedule = Schedule(tuple(Run(node, "map", "cpu", node.rows) for node in nodes), places)
    graph = Graph((Port("x", values[0]),), nodes, (Port("y", values[-1]),))
    steps = [manifest["steps"][0] | {"name": node.label, "core": "cpu"} for node in nodes]
    html = report_of(manifest | {"steps": steps}, Module(graph, schedule), made_up_points(1000))
    assert len(html.encode()) < 2_000_000
    assert all('<p class="note">Only ' in section for section in html.split("<section")[3:])
