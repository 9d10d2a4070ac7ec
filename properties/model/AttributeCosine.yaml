# Cosine between an item's attributes and those of the user's history: the baseline for new items.
idf_exponent: 0.0   # weight a value by its inverse document frequency to this power
text_weight: 1.0    # the length of a text's vector, as a multiple of the usual length of all other attributes
