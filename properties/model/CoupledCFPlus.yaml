# For known and new users and items alike. docs/coupledcfplus.md has the design and its ablation.
embedding_size: 64
attribute_size: 16           # u and v of the coupling term; 0 removes it
item_offsets: true           # attributes shift an item's id vector
history_length: 20           # latest items that shape a user's vector, when the split is in time order; 0 for none
item_id_dropout: 0.1         # share of items treated as new in training; with 0 the model cannot serve new items
dropout_prob: 0.4
softmax_candidates: 256      # items drawn per batch for the sampled softmax
new_user_size: 64            # directions of the interaction matrix that place a new user; 0 leaves only popularity
new_user_l2: 30.0

learner: adamw
learning_rate: 0.005
weight_decay: 0.2
average_weights: true
stopping_step: 3
