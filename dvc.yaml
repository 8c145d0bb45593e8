# DVC does not follow imports, so each stage lists the packages that it imports. A test checks them.
stages:
  download:
    cmd: python pipeline/stage.py download
    deps:
      - ${data.source}
      - .gitignore # so that privacy.py runs again when an ignore rule changes
      - src/socialrec/core
      - src/socialrec/data
      - src/socialrec/workflow/params.py
      - src/socialrec/workflow/stages.py
      - pipeline/privacy.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [data, demo]
    outs: [artifacts/download]

  filter:
    cmd: python pipeline/stage.py filter
    deps:
      - artifacts/download
      - src/socialrec/core
      - src/socialrec/data/aggregation.py
      - src/socialrec/data/config.py
      - src/socialrec/data/filter.py
      - src/socialrec/data/holdout.py
      - src/socialrec/data/tables.py
      - src/socialrec/data/vocabulary.py
      - src/socialrec/workflow/params.py
      - src/socialrec/workflow/stages.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [filter, split]
    outs: [artifacts/filter]

  split:
    cmd: python pipeline/stage.py split
    deps:
      - artifacts/filter
      - src/socialrec/core
      - src/socialrec/data/config.py
      - src/socialrec/data/holdout.py
      - src/socialrec/data/split.py
      - src/socialrec/data/tables.py
      - src/socialrec/data/vocabulary.py
      - src/socialrec/workflow/params.py
      - src/socialrec/workflow/stages.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [split]
    outs: [artifacts/split]

  offsets:
    cmd: python pipeline/stage.py offsets
    deps:
      - artifacts/split
      - src/socialrec/core
      - src/socialrec/features
      - src/socialrec/workflow/params.py
      - src/socialrec/workflow/stages.py
      - src/socialrec/workflow/training_data.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    outs: [artifacts/offsets]

  graphs:
    cmd: python pipeline/stage.py graphs
    deps:
      - artifacts/split
      - src/socialrec/core
      - src/socialrec/features
      - src/socialrec/workflow/params.py
      - src/socialrec/workflow/stages.py
      - src/socialrec/workflow/training_data.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [graphs]
    outs: [artifacts/graphs]

  # With model.name=module:Class, the output has symbolic links to that module's source files, so
  # editing one reruns the stages below. It is not cached, which would replace the links by copies.
  model_code:
    cmd: python pipeline/model_code.py
    deps: [pipeline/checkout.py, pipeline/model_code.py]
    params: [model.name]
    outs:
      - artifacts/model_code: {cache: false}

  train:
    cmd: python pipeline/stage.py train
    deps:
      - artifacts/split/train.parquet
      - artifacts/split/valid.parquet
      - artifacts/split/links.parquet
      - artifacts/split/users.parquet
      - artifacts/split/items.parquet
      - artifacts/split/refit_train.parquet
      - artifacts/split/refit_links.parquet
      - artifacts/split/refit_users.parquet
      - artifacts/split/refit_items.parquet
      - artifacts/split/origin.json
      - artifacts/offsets
      - artifacts/graphs
      - artifacts/model_code
      - src/socialrec/core
      - src/socialrec/features
      - src/socialrec/candidates
      - src/socialrec/nn
      - src/socialrec/training
      - src/socialrec/models
      - src/socialrec/recommend
      - src/socialrec/persistence
      - src/socialrec/workflow
      - src/socialrec/metrics/ranking.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [model, train]
    outs: [artifacts/train, artifacts/selection]

  recommend:
    cmd: python pipeline/stage.py recommend
    deps:
      - artifacts/split
      - artifacts/model_code
      - artifacts/train
      - artifacts/selection
      - src/socialrec/core
      - src/socialrec/features
      - src/socialrec/candidates
      - src/socialrec/nn
      - src/socialrec/training
      - src/socialrec/models
      - src/socialrec/recommend
      - src/socialrec/persistence
      - src/socialrec/workflow
      - src/socialrec/metrics/ranking.py
      - src/socialrec/data/vocabulary.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [model, train, recommend, evaluate]
    outs: [artifacts/recommend]

  evaluate:
    cmd: python pipeline/stage.py evaluate
    deps:
      - artifacts/filter
      - artifacts/split
      - artifacts/model_code
      - artifacts/train
      - artifacts/selection
      - artifacts/recommend
      - src/socialrec/core
      - src/socialrec/features
      - src/socialrec/candidates
      - src/socialrec/nn
      - src/socialrec/training
      - src/socialrec/models
      - src/socialrec/recommend
      - src/socialrec/persistence
      - src/socialrec/workflow
      - src/socialrec/metrics
      - src/socialrec/data/vocabulary.py
      - pipeline/curves.py
      - pipeline/checkout.py
      - pipeline/stage.py
      - requirements/pins.txt
    params: [model, train]
    outs:
      - artifacts/evaluate
      - metrics/dvclive: {cache: false}
      - metrics/history.csv: {cache: false}
      - metrics/resolved.json: {cache: false}
      - metrics/slices.csv: {cache: false}
    metrics:
      - metrics/valid.json: {cache: false}
      - metrics/test.json: {cache: false}

params:
  - metrics/resolved.json

artifacts:
  model:
    path: artifacts/train
    type: model
    desc: The trained model, which `socialrec.load` and `socialrec predict` open

plots:
  - training loss:
      x: step
      y: {metrics/dvclive/plots/metrics/loss.tsv: loss}
      x_label: epoch
  - validation metric:
      x: step
      y: {metrics/dvclive/plots/metrics/valid_metric.tsv: valid_metric}
      x_label: epoch
  - error by slice:
      template: bar_horizontal
      title: Test RMSE by the user's number of training interactions
      x: {metrics/slices.csv: rmse}
      y: {metrics/slices.csv: user_ratings}
  - NDCG by slice:
      template: bar_horizontal
      title: Test NDCG at evaluate.k by the user's number of training interactions
      x: {metrics/slices.csv: ndcg}
      y: {metrics/slices.csv: user_ratings}
