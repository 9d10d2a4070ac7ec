# docs/coupledcfplus.md has the design and its ablation. Some defaults follow the data: see `by_density` in ../models.yaml.
embedding_size: 64
attribute_size: 16           # u and v of the coupling term; 0 removes it
item_offsets: true           # attributes shift an item's id vector
history_length: 50           # latest events that the network reads, when the split is in time order; 0 for none
history_reader: mixing       # or sum: the user's id vector and a weighted sum of their latest items, which trains faster
item_id_dropout: 0.1         # share of items treated as new in training; with 0 the model cannot serve new items
dropout_prob: 0.3
softmax_candidates: 1024     # items drawn per batch for the sampled softmax
blend: true                  # add item links, attribute likeness, popularity and repeats to the network's score
likeness: true               # in the blend, compare items by their attributes
link_l2: 45.0                # the penalty of the item links, for each square root of an item's users
new_user_size: 64            # directions of the interaction matrix that place a new user; 0 leaves only popularity
new_user_l2: 30.0

learner: adamw
learning_rate: 0.004
weight_decay: 0.2
learning_rate_decay: 0.5
epochs: 20
stopping_step: 1000          # much of the gain comes while the rate falls, so a plateau is no reason to stop
