# Cosine between an item's attributes and those of the user's history: the baseline for new items.
idf_exponent: 0.0   # weight a value by its inverse document frequency to this power
