# Ridge regression from a history to the next item.
reg_weight: 300.0        # less on sparse data: see `by_density` in ../models.yaml
history_length: 20
recency_power: 0.75      # the k-th latest item has the weight k to minus this power
max_dense_items: 20000   # a larger catalogue gets the sparse form, in blocks of related items
