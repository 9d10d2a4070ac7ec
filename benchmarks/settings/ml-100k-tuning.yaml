# The budget of the tuned table in docs/paper.md.
epochs: 30
stopping_step: 3
models:
  # A size of 16 makes an epoch of the convolutions seven times as long.
  CoupledCF: &small {attribute_size: 8}
  lCoupledCF: *small
  gCoupledCF: *small
