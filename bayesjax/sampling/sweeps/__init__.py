"""Any kernel with a `Tuning` as `sample` runs it: Gibbs, Metropolis and tempering."""
