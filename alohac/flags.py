"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Target = Annotated[str | None, typer.Option(metavar="NAME", help="What `alohac targets` lists.  [default: c]")]
Arch = Annotated[str | None, typer.Option(metavar="FILE|PRESET", help="Replace the target's architecture file.")]
Shape = Annotated[
    list[str] | None, typer.Option(metavar="NAME=1x3x224x224", help="Fix a dynamic input. May be repeated.")
]
Fix = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Make an input constant: numbers, true, false, or a .npy file."),
]
State = Annotated[
    list[str] | None, typer.Option(metavar="INPUT=OUTPUT", help="Keep that output in place as the next run's input.")
]
MaxRounds = Annotated[
    int | None, typer.Option(metavar="N", help="The bound of a loop whose length the data decides.  [default: 1024]")
]
Name = Annotated[str | None, typer.Option(metavar="PREFIX", help="Prefix of files and symbols.  [default: model]")]
Calibrate = Annotated[Path | None, typer.Option(metavar="DATA", help="Quantize, from these samples.")]
Precision = Annotated[
    str | None, typer.Option(metavar="NAME", help="float32, int8, int4, q16, q8 or q8w16.  [default: by target]")
]
MaxLoss = Annotated[
    float | None, typer.Option(metavar="BUDGET", help="KL divergence, or relative RMS error, that quantizing may cost.")
]
Io = Annotated[
    str | None, typer.Option(metavar="model|quantized", help="The model's own input and output types, or integers.")
]
Optimize = Annotated[str | None, typer.Option(metavar="speed|ram|flash", help="[default: speed]")]
Threads = Annotated[int | None, typer.Option(metavar="N", help="Share large steps among threads, by OpenMP.")]
RamLimit = Annotated[str | None, typer.Option(metavar="SIZE", help="The fastest arena within, say, 32K.")]
FlashLimit = Annotated[str | None, typer.Option(metavar="SIZE", help="The fastest code and constants within it.")]
WeightsBlob = Annotated[bool, typer.Option("--weights-blob", help="Keep the weights in a file, given at run time.")]
Cores = Annotated[str | None, typer.Option(metavar="NAME,...", help="Use only these cores, and a CPU.")]
Scenario = Annotated[Path | None, typer.Option(metavar="FILE", help="Constraints and objectives to meet.")]
ReferenceKernels = Annotated[bool, typer.Option("--reference-kernels", help="Use plain, slow loops, for comparison.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
