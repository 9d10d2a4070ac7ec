# On top of RecBole's reg_weight.
max_dense_items: 20000   # a larger catalogue gets the sparse form, in blocks of related items
