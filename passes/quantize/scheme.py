"""The precisions that `--precision` names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scheme:
    data_bits: int
    weight_bits: int
    power_of_two: bool  # Qm.n, with one format for each tensor; else affine data and a step for each channel
    unsigned: bool = False  # whether a Qm.n byte that cannot be negative gives up its sign bit
    companded: bool = False  # whether weights are codes for 16-bit values that lie closer together near zero


SCHEMES = {
    "int8": Scheme(8, 8, False),
    "int4": Scheme(8, 4, False),
    "q16": Scheme(16, 16, True),
    "q8": Scheme(8, 8, True),
    "q8w16": Scheme(16, 8, True),
}
