"""SwiGLU for a few rows in Triton, and the pure read of its weights that bounds its speed."""

from kernels.swiglu.matmuls import fused_swiglu, skinny_matmul
from kernels.swiglu.read import read_weights

__all__ = ["fused_swiglu", "read_weights", "skinny_matmul"]
