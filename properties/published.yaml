# Table 1 of Zhang et al., IJCAI 2018, as published. `reproduce` prints it beside what it measures.
ml-1m:
  NeuMF: {hit@10: 0.731, ndcg@10: 0.448}
  WideDeep: {hit@10: 0.73, ndcg@10: 0.447}
  DeepCF: {hit@10: 0.7147, ndcg@10: 0.4312}
  lCoupledCF: {hit@10: 0.8212, ndcg@10: 0.5408}
  gCoupledCF: {hit@10: 0.7826, ndcg@10: 0.5252}
  CoupledCF: {hit@10: 0.8252, ndcg@10: 0.544}
ta-feng:
  NeuMF: {hit@10: 0.6519, ndcg@10: 0.4329}
  WideDeep: {hit@10: 0.642, ndcg@10: 0.4233}
  DeepCF: {hit@10: 0.6506, ndcg@10: 0.4322}
  lCoupledCF: {hit@10: 0.6798, ndcg@10: 0.47}
  gCoupledCF: {hit@10: 0.6643, ndcg@10: 0.4205}
  CoupledCF: {hit@10: 0.6953, ndcg@10: 0.4623}
