# The training budget of the large MovieLens-100K table in docs/results.md. Everything else is each model's default.
epochs: 6           # for models that learn from labelled rows: an epoch has five rows per interaction
stopping_step: 2
eval_args: {mode: {valid: uni99, test: full}}

models:
  BPR: &by_pair {epochs: 40, stopping_step: 4}
  LINE: *by_pair
  LightGCN: *by_pair
  NGCF: &costly {epochs: 20, stopping_step: 4}
  SimpleX: *costly
  SpectralCF: *costly
  CoupledCFPlus: *costly
  CDAE: &by_user {epochs: 100, stopping_step: 3, eval_step: 5}
  DiffRec: *by_user
  ENMF: *by_user
  LDiffRec: *by_user
  MultiDAE: *by_user
  MultiVAE: *by_user
  RaCT: *by_user
  MacridVAE: &costly_by_user {epochs: 30, stopping_step: 2, eval_step: 3}
  RecVAE: *costly_by_user
