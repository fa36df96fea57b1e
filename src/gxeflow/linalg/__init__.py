"""Least squares on a matrix X that is too large to form, on the CPU or on GPUs. Nothing here knows genetics.

- A *tile* is X for a run of samples, made on demand from its compact `Columns`.
- A = X′X / n is the *Gram*, held as *panels* of rows that may lie on several cards or on the host.
- A Gram is *exact* if it is right to float64, and *cheap* if it was summed in lower precision. Its *noise* is how
  far that rounding may have moved a small eigenvalue. A cheap Gram only preconditions: the answer is always exact.
- A column is *doubtful* if its pivot is too small to tell, from A alone, whether the other columns explain it.
- A *journal* takes the state of a long computation, so that a job that is ended can go on from it.
"""
