# The budget of one trial, and of one run, in the tuned MovieLens-100K tables of docs/results.md.
epochs: 12
stopping_step: 2
