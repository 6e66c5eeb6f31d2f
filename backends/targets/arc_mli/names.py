"""The names of MLI's specialised kernels."""

from collections.abc import Sequence

from alohac.ir.ops.window import Axis
from alohac.ir.types import I8, DType

_SQUARES = range(2, 8)


def flavour(data: DType, weights: DType) -> str:
    return "fx8" if data == I8 else "fx8w16d" if weights == I8 else "fx16"


def _side(axes: Sequence[Axis]) -> int:
    return axes[0].taps if axes[0].taps == axes[1].taps else 0


def _has_no_pads(axes: Sequence[Axis]) -> bool:
    return not any(axis.before or axis.after for axis in axes)


def convolution_name(kind: str, axes: Sequence[Axis], channels: int, depthwise: bool, in_tiles: bool) -> str:
    """The narrowest that fits. Tiles are padded only where they meet the border, so none can assume its pads."""
    side, is_dense = _side(axes), all(axis.stride == 1 for axis in axes)
    is_same = not in_tiles and all((a.before, a.after) == ((a.taps - 1) // 2, a.taps // 2) for a in axes)
    window, single = f"k{side}x{side}", "_ch1" * (channels == 1)
    if depthwise:
        candidates = {
            f"{window}_str1_nopad": side in _SQUARES and is_dense and _has_no_pads(axes),
            f"{window}_str1_krnpad": side in _SQUARES and is_dense and is_same,
            "str1_krnpad": is_dense,
        }
    else:
        candidates = {
            f"k1x1_ch{channels}_str1_nopad": side == 1 and is_dense and channels in (1, 3, 4),
            f"k1x1{'_str1' * is_dense}_nopad": side == 1,
            f"{window}{single}_str1_krnpad": side in _SQUARES and is_dense and is_same,
            f"{single}_str1"[1:]: is_dense,
            f"{window}_krnpad": side in (2, 3) and all(max(axis.before, axis.after) <= 1 for axis in axes),
        }
    suffix = next((suffix for suffix, fits in candidates.items() if fits), "generic")
    return f"mli_krn_{'depthwise_' * depthwise}conv2d_chw_{kind}_{suffix}"


def pool_name(kind: str, axes: Sequence[Axis]) -> str:
    side = _side(axes)
    return f"mli_krn_maxpool_chw_{kind}_" + (
        f"k{side}x{side}{'_nopad' * _has_no_pads(axes)}" if side in (2, 3) else "generic"
    )
