# The attributes that the authors' code uses.
user_attributes: [age, gender, occupation]
item_attributes: [genre]

labeled: {threshold: {rating: 4}}  # under the protocol ctr, as in RecBole
