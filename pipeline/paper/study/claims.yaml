# The papers' claims, as comparisons between results. A name is a model, or a model with one
# overridden setting. `datasets` and `metrics` restrict a claim.
#
#   lower         each has a lower error than each of `references`
#   equivalent    each is within EQUIVALENCE_MARGIN of each of `references`
#   reproduces    its error is at most the published one

SR-BS:
  - statement: SR-BS beats its ten baselines (Table 3)
    lower: [sr-bs]
    references: [pmf, rste, socialmf, soreg, locabal, sreps, graphrec, consisrec, gdsrec, s4rec]
  - statement: SR-BS reaches its published errors (Table 3)
    reproduces: [sr-bs]
  - statement: RSTE, SocialMF and SoReg, which use trust, beat PMF (Table 3)
    lower: [rste, socialmf, soreg]
    references: [pmf]
  - statement: S4Rec is the best baseline (Table 3)
    lower: [s4rec]
    references: [pmf, rste, socialmf, soreg, locabal, sreps, graphrec, consisrec, gdsrec]
  - statement: Users' offsets help (Figure 3, Ud)
    lower: [sr-bs]
    references: [sr-bs model.ablation=ud]
  - statement: Items' offsets help (Figure 3, Id)
    lower: [sr-bs]
    references: [sr-bs model.ablation=id]
  - statement: Offsets give a lower RMSE than raw ratings in a node's own hop (Figure 3, UId)
    lower: [sr-bs]
    references: [sr-bs model.ablation=uid]
    metrics: [rmse]
  - statement: Offsets beat raw ratings throughout (Figure 3, Nd)
    lower: [sr-bs]
    references: [sr-bs model.ablation=nd]
  - statement: Attention beats mean and max (Table 4)
    lower: [sr-bs]
    references: [sr-bs model.pooling=mean, sr-bs model.pooling=max]
  - statement: Max beats mean (Table 4)
    lower: [sr-bs model.pooling=max]
    references: [sr-bs model.pooling=mean]
  - statement: Width 80 beats much less and much more (Figure 4A)
    lower: [sr-bs model.d=80]
    references: [sr-bs model.d=16, sr-bs model.d=160]
    datasets: &large [ciao, epinions]
  - statement: The best learning rate is 0.001 (Figure 4B)
    lower: [sr-bs train.lr=0.001]
    references: [sr-bs train.lr=0.0003, sr-bs train.lr=0.003, sr-bs train.lr=0.01]
    datasets: *large
  - statement: A sample of 25 ratings beats much fewer and many more (Figure 4C)
    lower: [sr-bs model.rated=25]
    references: [sr-bs model.rated=5, sr-bs model.rated=50]
    datasets: *large
  - statement: A sample of 20 neighbours beats much fewer and many more (Figure 4D)
    lower: [sr-bs model.related=20]
    references: [sr-bs model.related=5, sr-bs model.related=40]
    datasets: *large
  - statement: Tau hardly matters (Section 4.7)
    equivalent: [sr-bs graphs.tau=1, sr-bs graphs.tau=5]
    references: [sr-bs graphs.tau=2]
  - statement: SR-BS gains from who trusts whom (implied)
    lower: [sr-bs]
    references: [sr-bs graphs.trust=shuffled, sr-bs graphs.trust=removed]

GHSCF:
  - statement: GHSCF beats its seven baselines (Table 2)
    lower: [ghscf]
    references: [pmf, sorec, socialmf, neumf, deepsor, dscf, diffnet]
    datasets: *large
  - statement: GHSCF reaches its published errors (Table 2)
    reproduces: [ghscf]
  - statement: With three layers it reaches its published RMSE (Table 3)
    reproduces: [ghscf model.layers=3]
  - statement: NeuMF beats PMF (Table 2)
    lower: [neumf]
    references: [pmf]
    datasets: *large
  - statement: SoRec and SocialMF, which use trust, beat PMF (Table 2)
    lower: [sorec, socialmf]
    references: [pmf]
    datasets: *large
  - statement: DeepSoR, DSCF and DiffNet beat SoRec and SocialMF (Table 2)
    lower: [deepsor, dscf, diffnet]
    references: [sorec, socialmf]
    datasets: *large
  - statement: Three layers give a lower RMSE than one, two or four (Table 3)
    lower: [ghscf model.layers=3]
    references: [ghscf model.layers=1, ghscf model.layers=2, ghscf model.layers=4]
    metrics: [rmse]
    datasets: *large
  - statement: Learnt strengths of links beat equal ones (Figure 3)
    lower: [ghscf, ghscf model.strength=users]
    references: [ghscf model.strength=uniform]
    datasets: *large
  - statement: Relevant items judge a link better than user vectors do (Figure 3)
    lower: [ghscf]
    references: [ghscf model.strength=users]
    datasets: *large
  - statement: The LSTM beats a mean over layers (Figure 3)
    lower: [ghscf]
    references: [ghscf model.sequence=mean]
    datasets: *large
  - statement: Width 64 beats 8 and 256 (Figure 4)
    lower: [ghscf model.d=64]
    references: [ghscf model.d=8, ghscf model.d=256]
    datasets: *large
  - statement: GHSCF gains from who trusts whom (implied)
    lower: [ghscf]
    references: [ghscf graphs.trust=shuffled, ghscf graphs.trust=removed]
    datasets: *large

socialrec:
  - statement: sr-bs-plus beats bias and both papers' models
    lower: [sr-bs-plus]
    references: [bias, sr-bs, ghscf]
  - statement: sr-bs-plus gains from who trusts whom
    lower: [sr-bs-plus]
    references: [sr-bs-plus graphs.trust=shuffled, sr-bs-plus graphs.trust=removed]
