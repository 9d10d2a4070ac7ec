# For known and new users and items alike. docs/coupledcfplus.md has the design and its ablation.
embedding_size: 64
attribute_size: 16           # u and v of the coupling term; 0 removes it
attribute_offsets: true      # attributes shift the id vectors
history_length: 10           # latest items that shape a user's vector, when the split is in time order; 0 for none
user_id_dropout: 0.1         # share of training rows that treat the user as new; 0: it cannot serve new users
item_id_dropout: 0.1         # the same for items
dropout_prob: 0.4
softmax_candidates: 256      # items drawn per batch for the sampled softmax
activity_exponent: 0.0       # a row's weight is its user's number of interactions to the minus this

user_attribute_l2: 30.0
average_weights: true
learner: adamw
learning_rate: 0.005
weight_decay: 0.1
train_batch_size: 2048
train_neg_sample_args: ~     # the softmax draws its own
stopping_step: 3
