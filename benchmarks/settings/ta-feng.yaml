# The paper's learning rate, and the training budget of the Ta-Feng table in docs/paper.md.
epochs: 5
stopping_step: 0
models:
  CoupledCF: &paper {learning_rate: 0.005}
  lCoupledCF: *paper
  gCoupledCF: *paper
  DeepCF: *paper
