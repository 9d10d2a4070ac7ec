# On top of RecBole's own options. Some follow the data: see `by_density` in ../models.yaml.
softmax_candidates: 1024   # items drawn for each batch; 0 for all
hide_own_items: true       # a user's other items are not among those they are ranked against, unless repeats count
learner: adamw
learning_rate: 0.005
weight_decay: 0.1
learning_rate_decay: 0.5
stopping_step: 1000        # much of the gain comes while the rate falls, so a plateau is no reason to stop
