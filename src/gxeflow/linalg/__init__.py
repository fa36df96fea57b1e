"""Devices, Gram kernels, ranks, operators and conjugate gradients. Nothing here knows genetics."""
