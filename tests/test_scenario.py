"""The scenario language: what it reads, and how it refuses the rest."""

from pathlib import Path

import pytest

from alohac.ir.documents import MAX_DOCUMENT_CHARACTERS, read_text
from alohac.ir.errors import InputError
from alohac.passes.mapping.metrics import METRICS
from alohac.passes.mapping.scenario import Constraint, Scenario, parse_scenario

EXAMPLE = Path(__file__).parents[1] / "examples" / "doorbell.scenario"


def parse(text):
    return parse_scenario(text, "s")


def test_the_example():
    scenario = parse(read_text(EXAMPLE))
    assert scenario.facts["target"] == "orlando"
    assert (EXAMPLE.parent / scenario.facts["calibrate"]).exists()
    assert [str(constraint) for constraint in scenario.constraints[:2]] == ["latency <= 20 ms", "rate >= 30 fps"]
    assert scenario.objectives == ("energy", "memory")


def test_every_statement_is_optional():
    assert parse("") == parse("\n  # nothing\n") == Scenario()


def test_a_file_as_windows_saves_it(tmp_path):
    text = (
        'FORMAT 1\r\n\r\n\tTest\t=\t"C:\\new\\test #1\\"  # labels\r\nLatency<=20MS\r\nMAXIMISE Rate\r\nminimize power'
    )
    (tmp_path / "s").write_bytes(text.encode("utf-8-sig"))
    expected = Scenario({"test": "C:\\new\\test #1\\"}, (Constraint("latency", 0.02, 4),), ("rate", "power"))
    assert parse(read_text(tmp_path / "s")) == parse(text) == expected


@pytest.mark.parametrize("value", ["front door", "front door # note", '"front door"', "'front door'", "“front door”"])
def test_values_of_facts(value):
    assert parse(f"name = {value}").facts == {"name": "front door"}


@pytest.mark.parametrize(
    ("line", "bound"),
    [
        ("latency ≤ 250 \N{MICRO SIGN}s", 250e-6),
        ("latency < 250\N{NO-BREAK SPACE}\N{GREEK SMALL LETTER MU}s", 250e-6),
        ("latency <= 2e-2s", 0.02),
        ("rate ≥ 1.5 KHZ", 1500),
        ("energy <= .5 mj", 5e-4),
        ("power <= 40 mw", 0.04),
        ("memory <= 512 KB", 512 * 1024),
        ("memory <= 512 kB", 512_000),
        ("memory <= 2 MB", 2e6),
        ("memory <= 1.5 MIB", 1.5 * 2**20),
        ("memory < 1 KiB", 1023),
        ("accuracy >= 100%", 1),
        ("security >= Low", 0),
        ("security > medium", 2),
        ("processors <= 4", 4),
        ("processors < 4", 3),
    ],
)
def test_bounds(line, bound):
    assert parse(line).constraints[0].bound == pytest.approx(bound)


@pytest.mark.parametrize(
    ("line", "column", "message"),
    [
        ("latency >= 20 ms", 9, "lower is better for latency; expected a bound such as `latency <= 20 ms`"),
        ("rate < 30 fps", 6, "higher is better"),
        ("latency <= 20", 14, "the unit is missing; expected ns, us, ms, s"),
        ("latency <= 20 mJ", 15, "a unit of energy, not of latency"),
        ("latency <= 20 min", 15, "unknown unit 'min'"),
        ("latency = 20 ms", 9, "`latency <= 20 ms`"),
        ("latency <=", 11, "ends too soon"),
        ("latency <= fast", 12, "not a number"),
        ("latency <= 1.2.3 ms", 12, "not a number"),
        ("latency <= 20 ms or so", 18, "'or' does not belong here"),
        ("latency <= 0 ms", 12, "above zero"),
        ("latency <= -1 ms", 12, "above zero"),
        ("latency <= 1e999 ms", 12, "finite"),
        ("energy <= 1,5 mJ", 11, "write a decimal point"),
        ("power <= 40 MW", 13, "M means mega; expected mW"),
        ("memory <= 512 kb", 15, "b means bits; expected kB or KB"),
        ("accuracy >= 0.85", 17, "the unit is missing; expected %"),
        ("accuracy >= 101 %", 13, "cannot pass 100 %"),
        ("processors <= 2.5", 15, "whole number"),
        ("processors <= 2 ms", 17, "takes no unit"),
        ("processors < 1", 12, "nothing can meet"),
        ("security > high", 10, "nothing can meet"),
        ("security >= 1", 13, "expected one of low, medium, high"),
        ("  latancy <= 20 ms", 3, "did you mean latency?"),
        ("minimize enrgy", 10, "did you mean energy?"),
        ("minimize rate", 10, "expected `maximize rate`"),
        ("minimize energy memory", 17, "`minimize energy, memory`"),
        ("minimize energy, energy", 18, "already given"),
        ("Target = cpu", 1, "already given on line 1"),
        ("name: Doorbell", 5, "expected `name = word`"),
        ('name = "Doorbell', 8, "the quote is not closed"),
        ('test = ""', 8, "is empty"),
        ("[limits]", 1, "expected a statement"),
        ("format 2\n@ new syntax", 8, "this alohac reads format 1"),
    ],
)
def test_mistakes_are_shown_in_place(line, column, message):
    with pytest.raises(InputError) as error:
        parse(f"target = orlando\n{line}\n")
    problem, quoted, caret = str(error.value).split("\n")
    assert problem.startswith(f"s:2:{column}: ")
    assert message in problem
    assert (quoted, caret) == (line.split("\n")[0], "^".rjust(column))


def test_the_size_is_limited():
    with pytest.raises(InputError, match="longer than the limit"):
        parse("#" * (MAX_DOCUMENT_CHARACTERS + 1))


def test_shortfall_is_relative_to_the_bound():
    latency, accuracy, security = parse("latency <= 20 ms\naccuracy >= 57 %\nsecurity >= low").constraints
    assert [latency.shortfall(value) for value in (0.01, 0.02, 0.03)] == [0, 0, pytest.approx(0.5)]
    assert [accuracy.shortfall(value) for value in (57 / 100, 0.285)] == [0, pytest.approx(0.5)]
    assert security.shortfall(0) == 0


@pytest.mark.parametrize(
    ("metric", "value", "shown"),
    [
        ("latency", 0.00125, "1.25 ms"),
        ("latency", 0.00099999, "1 ms"),
        ("rate", 123456.7, "123457 fps"),
        ("memory", 512 * 1024, "512 KiB"),
        ("memory", 0, "0 B"),
        ("accuracy", 0.852, "85.2%"),
        ("security", 1, "medium"),
        ("processors", 4, "4"),
    ],
)
def test_figures_are_shown_in_a_fitting_unit(metric, value, shown):
    assert METRICS[metric].show(value) == shown
