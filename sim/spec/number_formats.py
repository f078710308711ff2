"""Number formats as data: their bytes, the peak that they run at, and the work that they add."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class NumberFormat:
    """A format for tensors and GEMM operands. Sizes are bytes for each element."""

    name: str
    bytes: float  # with its share of the scales
    peak: str  # the key of `cluster.device.flops` that its GEMMs run at
    quantized_from: "NumberFormat | None" = None  # the format that tensors have between two GEMMs
    cast_bytes: float = 0  # HBM traffic to quantize an element
    master_bytes: float = 4  # of the optimizer's copy of a weight
    loss_scaled: bool = False
    gemm_rate: float = 1.0  # over that of a GEMM with one scale for a tensor, against the same peak
    transposable: bool = True  # whether one quantized copy yields the other, so that only it need travel


FP32 = NumberFormat("fp32", 4, "fp32", master_bytes=0)
FP16 = NumberFormat("fp16", 2, "fp16", loss_scaled=True)
BF16 = NumberFormat("bf16", 2, "bf16")
# A cast reads 16 bits, and writes 8 bits and their transpose.
FP8 = NumberFormat("fp8", 1, "fp8", BF16, cast_bytes=4)
# Blocks run along k, so a tensor is quantized once for each direction. Blockwise FP8 scales its sums on the
# vector units; its rate is TransformerEngine's published one on an H200.
BLOCKWISE = NumberFormat(
    "fp8-blockwise", 1 + 4 / 128, "fp8", BF16, cast_bytes=2 + 2 * (1 + 4 / 128), gemm_rate=0.85
)
MXFP8 = NumberFormat("mxfp8", 1 + 1 / 32, "mxfp8", BF16, cast_bytes=2 + 2 * (1 + 1 / 32), transposable=False)
# NVFP4 reads three times: for the maximum, for the rows, and for the Hadamard transform of the columns.
NVFP4 = NumberFormat("nvfp4", 9 / 16, "fp4", BF16, cast_bytes=3 * 2 + 2 * 9 / 16, transposable=False)
FORMATS = {each.name: each for each in (FP32, FP16, BF16, FP8, BLOCKWISE, MXFP8, NVFP4)}
# An fp8 dispatch sends an fp32 scale with each 128 elements.
DISPATCH_FORMATS = FORMATS | {"fp8": NumberFormat("fp8", 1 + 4 / 128, "fp8", BF16)}
