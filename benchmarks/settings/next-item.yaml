# The budget of the next-item tables. Validating SASRec less often saves time, and its schedule is unchanged.
models:
  SASRec: {eval_step: 5}
