# The budget of the tuned table. SASRec and GRU4Rec keep their schedule of 30 epochs, and BPR's epochs are short.
epochs: 30
stopping_step: 3
models:
  SASRec: {stopping_step: 30, eval_step: 2}
  GRU4Rec: {stopping_step: 30, eval_step: 2}
  BPR: {epochs: 100, stopping_step: 10}
  # A size of 16 makes an epoch of the convolutions seven times as long.
  CoupledCF: &small {attribute_size: 8}
  lCoupledCF: *small
  gCoupledCF: *small
