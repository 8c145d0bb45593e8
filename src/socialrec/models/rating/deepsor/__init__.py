"""DeepSoR, and the node2vec embeddings that it reads."""
