"""Models, file readers, built-in problems and exact solvers. Nothing here imports Qiskit."""
