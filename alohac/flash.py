"""Holds a project to `--flash-limit`. Only a C compiler knows the size of code, so this builds it."""

from alohac import toolchain
from alohac.backends.emit.project import Project
from alohac.ir.errors import ConstraintError
from alohac.summary import printable

_LISTED = 5


def flash_bytes(project: Project) -> int:
    with toolchain.built_in_memory(project, f"lib{project.manifest['name']}.a") as directory:
        return toolchain.footprint(project.manifest, directory)[0]


def too_large(project: Project, nbytes: int, limit: int) -> ConstraintError:
    steps = project.manifest["steps"]
    layers = sorted(
        ((step.get("weights", 0) * step.get("weight_bits", 0) // 8, step["name"]) for step in steps), reverse=True
    )
    listing = "".join(f"\n  {size:,} bytes: {printable(name)!r}" for size, name in layers[:_LISTED] if size)
    return ConstraintError(
        f"code and constants need {nbytes:,} bytes even with the smallest kernels, but --flash-limit is {limit:,}. "
        f"The largest weights:{listing}"
    )
