"""The compiled routines that `plain` has twins of."""

from frugalfed.kernels import admission
from frugalfed.kernels.compiling import kernel
from frugalfed.kernels.factors import replay_rank_one
from frugalfed.kernels.random import batch_picks, direction, noise_key, uniforms
from frugalfed.kernels.replay import replay

survivors = kernel(admission.survivors)

__all__ = ["batch_picks", "direction", "noise_key", "replay", "replay_rank_one", "survivors", "uniforms"]
