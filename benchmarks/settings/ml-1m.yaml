# The training budget of the MovieLens-1M tables in docs/results.md.
epochs: 10
stopping_step: 2
models:
  BPR: {epochs: 60, stopping_step: 5}  # its epoch has a fifth of the rows
  CoupledCFPlus: {epochs: 5}  # its default here
