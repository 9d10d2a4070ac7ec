# Options for every model. They override RecBole's own defaults, and any other RecBole option works too.

protocol: full            # a file in properties/protocol/; data with a basket column gets next-basket
output: ~                 # the result folder; by default a new one under checkpoint_dir
device: auto              # auto (CUDA when present), cpu, cuda or cuda:N
gpu_id: ~                 # the GPUs to use, such as 1 or 2,3; by default the first, or all in turn
threads: ~                # CPU threads; by default torch's choice, within the CPU affinity and a container's quota
average_weights: false    # validate and keep the mean of an epoch's weights, not the last
learning_rate_decay: 0.0  # the last share of the epochs, over which the learning rate falls to zero
refit: false              # after testing, train again on all interactions for the best number of epochs
state: info               # what is logged to stderr: debug, info, warning, error or critical

# Data
encoding: ~               # of the atomic files, if they are not UTF-8, UTF-16 or Windows-1252
user_attributes: ~        # columns of NAME.user; by default all that can help
item_attributes: ~        # columns of NAME.item; by default all that can help
title_field: ~            # the column of NAME.item that `recommend --titles` shows; by default a title or name
float_seq_scaling: shared # one factor for a whole vector, which keeps its geometry; or `rank`, for each position
text_columns: ~           # the attributes to read as text; by default titles and descriptions, and [] for none
text_encoder: tfidf       # or a sentence-transformers model, by name or folder
text_size: 256            # numbers that a text becomes
load_col: ~
repeats: merge            # or keep: having an item again is an event to predict, and is not hidden
rm_dup_inter: first       # which of a repeated (user, item) pair to keep: first or last; ~ keeps all, as in RecBole
filter_inter_by_user_or_item: false
user_inter_num_interval: ~
item_inter_num_interval: ~

# Split. `seed` changes only the model, so that seeds can be compared on one split.
split_seed: 2020
tie_order: hash           # of a user's events with equal times: hash, or file as most papers have it
valid_from: ~             # the cuts of the protocol `time`
test_from: ~
known_items: 0            # under cold-users, each new user's first items are their history, and no targets
valid_in_history: true    # at test time, a model that reads a history gets the validation events too
valid_items: ~            # files of held-out pairs and of candidates, in place of the protocol's own
test_items: ~
valid_candidates: ~
test_candidates: ~
export_split: false       # write the split and candidates to the run's folder

# Evaluation
metrics: [Hit, NDCG, Recall, MRR]
valid_metric: NDCG@10
metric_decimal_place: 6
tail_ratio: ~             # for RecBole's TailPercentage
ties: pessimistic         # equal scores: the held-out item goes last, or a fixed `random` order decides
also_full: false          # with sampled candidates, score the same model under full ranking too
valid_users: auto         # users in a full validation: a number, `all`, or `auto` (a sample where it would dominate)
eval_batch_size: ~        # user-item pairs in one block; by default a million on a CPU, and 16 million on a GPU

# Speed
tuned: true               # false: the plain network, and RecBole's own loader and `predict`
compiled_kernel: true     # on a CPU, train and rank in Numba kernels where they apply; false uses only torch
sparse_updates: auto      # update only the embedding rows in a batch: true, false, or auto (large tables on a CPU)
cuda_graphs: true         # on a GPU, replay each training step as a CUDA graph, if the model allows it
