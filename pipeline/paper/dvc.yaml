# The study: `make paper`. A plain `dvc repro` does not run it.
stages:
  # The other stages depend on one fingerprint of these. Repeating them in a hundred stages would
  # enlarge dvc.lock, which every DVC command in the repository reads. A test checks the list.
  inputs:
    cmd: python run_study.py inputs
    deps:
      - ${source}
      - ../../requirements/pins.txt
      - ../../src/socialrec/core
      - ../../src/socialrec/data
      - ../../src/socialrec/features
      - ../../src/socialrec/metrics
      - ../../src/socialrec/candidates
      - ../../src/socialrec/nn
      - ../../src/socialrec/training
      - ../../src/socialrec/models
      - ../../src/socialrec/recommend
      - ../../src/socialrec/persistence
      - ../../src/socialrec/workflow
      - study/plan.py
      - study/runs.py
    outs:
      - inputs.txt: {cache: false}

  run:
    matrix:
      data: ${datasets}
      model: ${models}
    cmd: python run_study.py run '${item.data}' ${item.model}
    deps: [inputs.txt]
    params: [settings, main, least_seeds, "seeds.${item.data}"]
    outs:
      - ../../metrics/paper/${item.data}/${item.model}.json: {cache: false}

  vary:
    matrix:
      data: ${datasets}
      model: ${varied}
    cmd: python run_study.py vary '${item.data}' ${item.model}
    deps: [inputs.txt]
    params: [settings, main, least_seeds, "seeds.${item.data}", "variants.${item.model}"]
    outs:
      - ../../metrics/paper/${item.data}/variants/${item.model}.json: {cache: false}

  report:
    cmd: python run_study.py report
    deps:
      - ../../metrics/paper
      - ../../src/socialrec/metrics/significance.py
      - ../../src/socialrec/metrics/tables.py
      - study
    params: [datasets]
    outs:
      - ../../docs/report: {cache: false}
