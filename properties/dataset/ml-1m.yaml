# The attributes that the authors' code uses.
user_attributes: [age, gender, occupation]
item_attributes: [genre]

models:
  CoupledCFPlus: {epochs: 5}  # validation NDCG@10 gains under 1% after that
