# The tasks of docs/results.md. Each model under `tuned` gets a search on validation, and those under `trained` run
# with their defaults or the settings below, for that many seeds. CoupledCFPlus runs on every task.
trials: 10
tasks:
  ml-1m:
    dataset: ml-1m
    tuned: &next [Pop, EASE, RecentEASE, NextItemRidge]
    trained: &networks {SASRec: 3, NeuMF: 1, WideDeep: 1, DeepFM: 1, CoupledCF: 1}
  beauty: {dataset: beauty, tuned: *next, trained: {SASRec: 3, NeuMF: 1, WideDeep: 1, DeepFM: 1}}
  ml-1m-file: {dataset: ml-1m, tie_order: file, trained: {NextItemRidge: 1}}
  beauty-file: {dataset: beauty, tie_order: file, trained: {NextItemRidge: 1}}
  ml-1m-ratio: {dataset: ml-1m, protocol: ratio, tuned: [Pop, EASE]}
  ml-100k-ratio: {dataset: ml-100k, protocol: ratio, tuned: [Pop, EASE]}
  ml-1m-time: {dataset: ml-1m, protocol: time, tuned: &time [Pop, RecentPop, EASE, RecentEASE, NextItemRidge]}
  beauty-time: {dataset: beauty, protocol: time, tuned: *time}
  retail: {dataset: retail, protocol: next-basket, tuned: &baskets [Pop, BuyAgain, TIFUKNN]}
  ta-feng: {dataset: ta-feng-subset, protocol: next-basket, tuned: *baskets}
  new-users: &users {dataset: ml-1m, protocol: cold-users, tuned: [Pop, AttributeRidge]}
  new-users-1: &known {<<: *users, known_items: 1, tuned: [Pop, AttributeRidge, EASE], trained: {NextItemRidge: 1, MultiVAE: 1}}
  new-users-3: {<<: *known, known_items: 3}
  new-users-5: {<<: *known, known_items: 5}
  new-items: {dataset: beauty, protocol: cold-items, tuned: [AttributeCosine]}

models:
  SASRec: {eval_step: 5}  # which saves time, and leaves its schedule as it is
  MultiVAE: {epochs: 20, eval_step: 2, stopping_step: 2}
  NeuMF: &budget {epochs: 10, stopping_step: 1}
  CoupledCF: *budget
  # At RecBole's sizes and rate these two are far from converged after 10 epochs.
  WideDeep: &wider {<<: *budget, embedding_size: 32, mlp_hidden_size: [128, 64], dropout_prob: 0.0, learning_rate: 0.004, train_batch_size: 4096}
  DeepFM: {<<: *wider, mlp_hidden_size: [64, 64]}
