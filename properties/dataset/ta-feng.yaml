# The paper's attributes and learning rate.
user_attributes: [age_group, region]
item_attributes: [subclass, asset, price]

models:
  CoupledCF: &paper {learning_rate: 0.005}
  lCoupledCF: *paper
  gCoupledCF: *paper
  DeepCF: *paper
