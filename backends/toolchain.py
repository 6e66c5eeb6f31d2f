"""How a project is built for, and run as, another processor."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Toolchain:
    prefix: str  # of the GNU tools, which also link
    flags: str
    runner: str  # starts the program that follows it; empty if nothing can
    packages: dict[str, str]  # by program, the Debian packages that bring it
    clang_target: str = ""
    prefers_clang: bool = False  # where that is installed
    board: dict[str, int] = field(default_factory=dict)  # the addresses and sizes of a bare-metal board
    openmp: bool = False

    @property
    def test_files(self) -> list[str]:
        return ["mps.c", "mps.ld"] if self.board else ["hosted.c", "qemu_counter.c", "qemu_counter.h"]


def linux_toolchain(
    triple: str, debian_architecture: str, flags: str, runner: str, prefers_clang: bool = False
) -> Toolchain:
    packages = {f"{triple}-gcc": f"gcc-{triple} libc6-dev-{debian_architecture}-cross", runner.split()[0]: "qemu-user"}
    return Toolchain(f"{triple}-", flags, runner, packages, triple, prefers_clang)
