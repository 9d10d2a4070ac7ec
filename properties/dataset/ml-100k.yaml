# The attributes that RecBole gives its context-aware models.
user_attributes: [age, gender, occupation]
item_attributes: [release_year, class]

labeled: {threshold: {rating: 4}}  # under the protocol ctr, as in RecBole
