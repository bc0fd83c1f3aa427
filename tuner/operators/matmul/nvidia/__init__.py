"""The families that use NVIDIA's matrix units: see kernels/nvidia/."""

from tuner.operators.matmul.nvidia.families import Mma, Wgmma

__all__ = ["Mma", "Wgmma"]
