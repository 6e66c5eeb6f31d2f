"""The command line. Each command imports what it needs, so that `--help` answers at once."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from alohac import flags
from alohac.assignments import interface_options
from alohac.ir.errors import AlohacError, InputError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx file, or an .air file of IR.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that alohac compiled.")]
_BUILD, _EXPLORED = Path("build"), Path("explored")


def _passed_on(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's arguments, for the Python function that has the same ones."""
    given = {name: value for name, value in arguments.items() if value is not None and name not in ("output", *own)}
    return given | interface_options(arguments)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"alohac {version('alohac')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Compiles ONNX models to fast, self-contained C.

    \b
    alohac model.onnx --target neuraghe -o build/
    alohac compile --help     lists the options of a compile
    """


@app.command("compile")
def _compile(
    model: Model,
    target: flags.Target = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The project's folder.")] = _BUILD,
    name: flags.Name = None,
    shape: flags.Shape = None,
    fix: flags.Fix = None,
    state: flags.State = None,
    max_rounds: flags.MaxRounds = None,
    calibrate: flags.Calibrate = None,
    precision: flags.Precision = None,
    max_loss: flags.MaxLoss = None,
    io: flags.Io = None,
    optimize: flags.Optimize = None,
    threads: flags.Threads = None,
    ram_limit: flags.RamLimit = None,
    flash_limit: flags.FlashLimit = None,
    weights_blob: flags.WeightsBlob = False,
    arch: flags.Arch = None,
    cores: flags.Cores = None,
    scenario: flags.Scenario = None,
    mapping: Annotated[Path | None, typer.Option(metavar="FILE", help="Split and place the layers so.")] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Time each layer's options, and write DIR/tuning.yaml.")] = False,
    tuning: Annotated[Path | None, typer.Option(metavar="FILE", help="Use the choices that --tune saved.")] = None,
    export_qdq: Annotated[Path | None, typer.Option(metavar="OUT.onnx", help="Also write the quantized model.")] = None,
    export_sdf: Annotated[Path | None, typer.Option(metavar="OUT.json", help="Also write the dataflow graph.")] = None,
    dump_ir: Annotated[bool, typer.Option("--dump-ir", help="Write the IR after every pass to DIR/ir.")] = False,
    reference_kernels: flags.ReferenceKernels = False,
) -> None:
    """Compile a model to a C project. The word `compile` may be left out."""
    options = _passed_on(locals(), "export_qdq", "export_sdf")
    import json

    from alohac.backends.emit.manifest import FILE_NAME
    from alohac.compiler import compile
    from alohac.folder import ORIGINAL, SOURCE, check_result_path, write_atomically

    needed = [
        model,
        output / SOURCE / ORIGINAL,
        output / FILE_NAME,
        output / "pareto.json",
        *filter(None, [mapping, Path(arch) if arch else None]),
    ]
    for option, path, suffix in (("--export-qdq", export_qdq, ".onnx"), ("--export-sdf", export_sdf, ".json")):
        if path:
            check_result_path(option, path, suffix, needed)
    build = compile(**options)
    exported = {export_qdq: build.to_qdq().SerializeToString()} if export_qdq else {}
    exported |= {export_sdf: json.dumps(build.to_sdf(), indent=1).encode()} if export_sdf else {}
    build.save(output)
    for path, contents in exported.items():
        write_atomically(path, contents)
    where = shlex.quote(str(output))
    print(f"{build.summary()}\n\nNext: make -C {where} check    or    alohac bench {where}")


@app.command("explore")
def _explore(
    model: Model,
    target: flags.Target = None,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Gets the mappings.")] = _EXPLORED,
    scenario: flags.Scenario = None,
    algorithm: Annotated[
        str, typer.Option(metavar="NAME", help="nsga2, annealing, greedy, one-fits-all or exhaustive.")
    ] = "nsga2",
    budget: Annotated[int | None, typer.Option(metavar="N", help="Mappings to try.  [default: by size]")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same result.")] = 0,
    vary: Annotated[str | None, typer.Option(metavar="NAME,...", help="Only these, such as count,kernels.")] = None,
    name: flags.Name = None,
    shape: flags.Shape = None,
    fix: flags.Fix = None,
    state: flags.State = None,
    max_rounds: flags.MaxRounds = None,
    calibrate: flags.Calibrate = None,
    precision: flags.Precision = None,
    max_loss: flags.MaxLoss = None,
    io: flags.Io = None,
    optimize: flags.Optimize = None,
    threads: flags.Threads = None,
    ram_limit: flags.RamLimit = None,
    flash_limit: flags.FlashLimit = None,
    weights_blob: flags.WeightsBlob = False,
    arch: flags.Arch = None,
    cores: flags.Cores = None,
    reference_kernels: flags.ReferenceKernels = False,
) -> None:
    """Find the mappings that trade latency, energy and memory best."""
    options = _passed_on(locals())
    from alohac.exploring import explore
    from alohac.folder import claim

    claim(output, ["manifest.json", "Makefile", "report.html", "mappings/01.yaml"])  # before the slow part
    exploration = explore(**options, cache=output / "evaluations.txt")
    exploration.build().save(output)
    first, report = (shlex.quote(str(output / file)) for file in ("mappings/01.yaml", "report.html"))
    print(f"{exploration.summary()}\n\nNext: open {report}, or compile with the same options and --mapping {first}")


@app.command("simulate")
def _simulate(project: Folder, as_json: flags.Json = False) -> None:
    """Simulate a project on its chip: utilisation, contention and the critical path."""
    import json

    from alohac.simulating import describe, simulate_project

    result = simulate_project(project)
    print(json.dumps(result, indent=1) if as_json else describe(result))


@app.command("run")
def _run(
    project: Folder,
    data: Annotated[Path, typer.Option("--data", metavar="DATA", help="The samples.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.npz", help="Gets one array per output.")],
) -> None:
    """Build a project and run it on samples."""
    from alohac.running import run_project

    arrays = run_project(project, data, output)
    print(f"{output}: " + ", ".join(f"{name!r} {list(array.shape)}" for name, array in arrays.items()))


@app.command("verify")
def _verify(
    project: Folder,
    data: Annotated[Path | None, typer.Option("--data", metavar="DATA", help="Samples; random by default.")] = None,
) -> None:
    """Check the C against the IR's interpreter and the original model."""
    from alohac.verifying import verify_project

    verdict = verify_project(project, data)
    print("\n".join(verdict.lines))
    raise typer.Exit(0 if verdict.passed else 1)


@app.command("bench")
def _bench(
    project: Folder,
    as_json: flags.Json = False,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to keep timing.")] = 0.5,
) -> None:
    """Measure latency, RAM and flash, in total and by step."""
    import json

    from alohac.measuring import describe, measure_project

    figures = measure_project(project, seconds)
    print(json.dumps(figures, indent=1) if as_json else describe(figures))


@app.command("opt")
def _opt(
    model: Model,
    passes: Annotated[list[str] | None, typer.Option("--pass", metavar="NAME", help="May be repeated.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT.air", help="Write text and weights instead of printing."),
    ] = None,
    target: flags.Target = None,
    shape: flags.Shape = None,
    fix: flags.Fix = None,
    state: flags.State = None,
    max_rounds: flags.MaxRounds = None,
) -> None:
    """Run passes on IR."""
    options = interface_options(locals())
    from alohac.ir.interface import Interface
    from alohac.ir.text import SUFFIX
    from alohac.ir.text.printer import print_module
    from alohac.ir.text.weights import WeightStore
    from alohac.optimizing import optimize, save_module

    if output and output.suffix != SUFFIX:
        raise InputError(f"-o {output} must end in {SUFFIX}")
    module = optimize(model, passes or [], target, Interface(**options))
    if output:
        save_module(module, output)
    else:
        print(print_module(module, WeightStore()), end="")


@app.command("inspect")
def _inspect(
    model: Model,
    shape: flags.Shape = None,
    fix: flags.Fix = None,
    state: flags.State = None,
    max_rounds: flags.MaxRounds = None,
) -> None:
    """List a model's layers, shapes, MACs and parameters."""
    options = interface_options(locals())
    from alohac.inspecting import describe_graph
    from alohac.ir.interface import Interface
    from alohac.sources import load_source

    print(describe_graph(load_source(model, Interface(**options)).module.graph))


@app.command("targets")
def _targets(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Print its architecture file.")] = None,
    arch: Annotated[str | None, typer.Option(metavar="PRESET", help="Print that preset of it instead.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON schema of architecture files.")] = False,
) -> None:
    """List the targets, or print one's architecture file to edit."""
    from alohac.backends.registry import all_targets, find_target
    from alohac.ir.architecture import json_schema
    from alohac.ir.documents import read_text
    from alohac.settings import architecture_path
    from alohac.summary import table

    if schema:
        print(json_schema(), end="")
    elif name:
        print(read_text(architecture_path(arch, name) if arch else find_target(name).architecture), end="")
    else:
        rows = [(entry.name, entry.summary, ", ".join(entry.presets)) for entry in all_targets().values()]
        print(table(("target", "", "presets for --arch"), rows))


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    commands = [command.name for command in app.registered_commands]
    first = arguments[0] if arguments else "--help"
    # A bare word that names no file is more likely a mistyped command than a model.
    if first not in (*commands, "--help", "-h", "--version") and (not first.isalpha() or Path(first).is_file()):
        arguments = ["compile", *arguments]
    try:
        app(arguments, prog_name="alohac", help_option_names=["-h", "--help"])
    except AlohacError as error:
        _fail(str(error), error.status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)
    except MemoryError:
        _fail("this machine has too little memory for the model", 2)


def _fail(message: str, status: int) -> None:
    print(f"alohac: {message}", file=sys.stderr)
    sys.exit(status)
