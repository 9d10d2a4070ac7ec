# The training budget of the MovieLens-1M tables in docs/results.md.
epochs: 10
stopping_step: 2
models:
  BPR: {epochs: 60, stopping_step: 5}  # its epoch has a fifth of the rows
  CoupledCFPlus: {epochs: 5}  # its default here
  # At RecBole's sizes and rate these two are far from converged after 10 epochs (validation NDCG@10 0.37).
  WideDeep: {embedding_size: 32, mlp_hidden_size: [128, 64], dropout_prob: 0.0, learning_rate: 0.004, train_batch_size: 4096}
  DeepFM: {embedding_size: 32, mlp_hidden_size: [64, 64], dropout_prob: 0.0, learning_rate: 0.004, train_batch_size: 4096}
