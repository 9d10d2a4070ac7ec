# The attributes that the authors' code uses.
user_attributes: [age, gender, occupation]
item_attributes: [genre]
