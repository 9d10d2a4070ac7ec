# The registry: what each model is and needs. `ModelSpec` in recbole_coupledcf/options/registry.py explains the keys.
# A model's options and their defaults are in model/NAME.yaml, here or in RecBole.

.kinds:
  - &closed_form {family: general, loss: none, search_space: ~}
  - &pairwise {family: general, loss: pairwise, negatives: 1}
  # Models that learn from labelled rows get the same four negatives per positive as the paper's.
  - &pointwise {family: general, loss: pointwise, negatives: 4}
  - &context {family: context, loss: pointwise, negatives: 4, inputs: [feature_fields]}
  # A row is a whole user, so RecBole's 2,048 would leave one or two steps in an epoch.
  - &per_user {family: general, loss: per_user, defaults: {train_batch_size: 128}}
  - &paper
    family: context
    loss: pointwise
    negatives: 4
    groups: [paper]
    network: recbole_coupledcf.nn.fusion:PaperNetwork
  - &coupled
    <<: *paper
    inputs: [attributes]
    needs: [user, item]

# The paper's models, and ours
DeepCF:
  <<: *paper
  source: recbole_coupledcf.models.paper:DeepCF
  network_options: recbole_coupledcf.options.networks:DeepCFOptions
  search_space: DeepCF
lCoupledCF:
  <<: *coupled
  source: recbole_coupledcf.models.paper:lCoupledCF
  network_options: recbole_coupledcf.options.networks:LocalOnlyOptions
  search_space: lCoupledCF
gCoupledCF:
  <<: *coupled
  source: recbole_coupledcf.models.paper:gCoupledCF
  network_options: recbole_coupledcf.options.networks:CouplingOptions
  search_space: gCoupledCF
CoupledCF:
  <<: *coupled
  source: recbole_coupledcf.models.paper:CoupledCF
  network_options: recbole_coupledcf.options.networks:ConvolutionOptions
  search_space: CoupledCF
CoupledCFPlus:
  source: recbole_coupledcf.models.plus:CoupledCFPlus
  family: context
  loss: softmax
  inputs: [attributes, history]
  serves: [new_users, new_items]
  network: recbole_coupledcf.nn.plus:PlusNetwork
  network_options: recbole_coupledcf.options.networks:PlusOptions
  search_space: CoupledCFPlus

# Baselines that RecBole lacks, or gets wrong
AttributeRidge:
  <<: *closed_form
  source: recbole_coupledcf.models.closed_forms:AttributeRidge
  inputs: [attributes]
  needs: [user]
  serves: [new_users]
  search_space: AttributeRidge
AttributeCosine:
  <<: *closed_form
  source: recbole_coupledcf.models.closed_forms:AttributeCosine
  inputs: [attributes, history]
  needs: [item]
  serves: [new_items]
  search_space: AttributeCosine
Pop:
  <<: *closed_form
  source: recbole_coupledcf.models.closed_forms:Pop
  serves: [new_users]
NGCF:
  <<: *pairwise
  source: recbole_coupledcf.models.ngcf:NGCF
WideDeep:
  <<: *context
  source: recbole_coupledcf.models.widedeep:WideDeep
  inputs: [feature_fields, attributes]
  groups: [paper]
  fast_ranker: recbole_coupledcf.adapters.factored:widedeep
  search_space: WideDeep

# RecBole's general models
ADMMSLIM: {<<: *closed_form, bytes_per_item_pair: 48}
AsymKNN: *closed_form
BPR: {<<: *pairwise, search_space: BPR}
CDAE: *per_user
ConvNCF: *pairwise
DGCF: *pairwise
DiffRec: {<<: *per_user, training_state: [Lt_history, Lt_count]}
DMF: {<<: *pointwise, negatives: 1, inputs: [event_values]}  # with more negatives, its ReLUs die and every score is 0
EASE: {<<: *closed_form, search_space: EASE, bytes_per_item_pair: 32}
ENMF: *per_user
FISM: *pointwise
GCMC: *pairwise
ItemKNN: {<<: *closed_form, search_space: ItemKNN}
LDiffRec: {<<: *per_user, safe_values: {n_cate: [1]}, training_state: [Lt_history, Lt_count]}
LightGCN: {<<: *pairwise, search_space: LightGCN}
LINE: {<<: *pairwise, training_state: [random_list]}
MacridVAE: *per_user
MultiDAE: *per_user
MultiVAE: *per_user
NAIS: *pointwise
NCEPLRec: *closed_form
NCL:
  <<: *pairwise
  trainer: recbole_coupledcf.training.special:NCLTrainer
  training_state: [user_centroids, user_2cluster, item_centroids, item_2cluster]
NeuMF:
  <<: *pointwise
  search_space: NeuMF
  groups: [paper]
  fast_ranker: recbole_coupledcf.adapters.factored:neumf
NNCF: *pointwise
RaCT: {<<: *per_user, safe_values: {train_stage: [actor_pretrain]}}
Random: *closed_form
RecVAE: {<<: *per_user, trainer: recbole_coupledcf.training.special:RecVAETrainer}
SGL: *pairwise
SimpleX: *pairwise
SLIMElastic: *closed_form
SpectralCF: *pairwise

# RecBole's context-aware models
AFM: *context
AutoInt: *context
DCN: *context
DCNV2: *context
DeepFM:
  <<: *context
  search_space: DeepFM
  fast_ranker: recbole_coupledcf.adapters.factored:deepfm
DSSM: *context
EulerNet: *context
FFM: *context
FiGNN: *context
FM: *context
FNN: *context
FwFM: {<<: *context, scalar_fields: true}  # it crashes on a float_seq
KD_DAGFM: {<<: *context, safe_values: {teacher: [CrossNet, CIN], phase: [teacher_training]}}
LR: *context
NFM: *context
PNN: *context
xDeepFM: *context
