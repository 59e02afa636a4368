"""Noisy backends: IBM's devices, simulations of them, and any other Qiskit `BackendV2`."""
