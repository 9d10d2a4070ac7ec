# On top of RecBole's own options for this model.
attribute_crosses: true   # a wide weight per (user attribute value, item attribute value), as in the paper
