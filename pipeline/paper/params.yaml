# The study's plan. docs/study.md describes it.
datasets: [filmtrust, ciao, epinions, douban]
source: ../../src/socialrec/data/catalogue.yaml # with a name of your own: the directory of your files
settings: [] # for every run, as in [train.device=cuda]

models:
  [bias, sr-bs, sr-bs-plus, ghscf, pmf, rste, socialmf, soreg, sorec, locabal, sreps, trustsvd,
   neumf, deepsor, dscf, diffnet, graphrec, consisrec, gdsrec, s4rec]
main: [bias, sr-bs, sr-bs-plus, pmf, rste, socialmf, soreg, sorec, locabal, sreps, trustsvd]

least_seeds: 0 # 5 runs everything, on every data set, with five seeds
seeds:
  filmtrust: {main: 5, rest: 5, ablations: 5, control: 5, sweeps: 0}
  ciao: {main: 3, rest: 3, ablations: 3, control: 1, sweeps: 1}
  epinions: {main: 3, rest: 1, ablations: 0, control: 0, sweeps: 0}
  douban: {main: 3, rest: 1, ablations: 0, control: 0, sweeps: 0}

# Each value is one variant: the model's preset with that one setting changed.
varied: [sr-bs, ghscf, sr-bs-plus, trustsvd]
variants:
  sr-bs:
    ablations:
      - model.ablation=ud,id,uid,nd
      - model.pooling=mean,max
    control: &control
      - graphs.trust=shuffled,removed
    sweeps:
      - model.d=16,32,80,160
      - train.lr=0.0003,0.001,0.003,0.01
      - model.rated=5,25,50
      - model.related=5,20,40
      - graphs.tau=1,2,5
  ghscf:
    ablations:
      - model.strength=uniform,users
      - model.sequence=mean
    control: *control
    sweeps:
      - model.layers=1,2,3,4
      - model.d=8,16,32,64,128,256
  sr-bs-plus:
    control: *control
  trustsvd:
    control: *control
