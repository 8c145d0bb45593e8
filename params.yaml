# Every setting, by stage. docs/settings.md describes them.
# An empty value is null. DVC writes null that way, so `dvc exp run -S` leaves other lines alone.
data:
  name: demo # or a built-in data set of docs/data.md, or a name of your own
  source: src/socialrec/data/catalogue.yaml # with a name of your own: the directory of your files
  user_column:
  item_column:
  rating_column:
  count_column:
  event_column:
  event_weights:
  time_column:
  truster_column:
  trustee_column:
  weight_column:
  link_time_column:
  item_id_column:
  title_column:
  time_format:
  header:
  encoding:
  missing_rating_value:
  on_invalid_row:
  id_type:

demo:
  seed: 0
  users: 1000
  items: 1500
  ratings: 30000
  links: 8000
  feedback: ratings # or clicks
  catalog: false

filter:
  min_ratings:
  undirected: false

split:
  by: random # or time, or user
  seed: 0
  valid: 0.1
  test: 0.1
  end: 1.0
  refit:

graphs:
  tau: 2
  co_followed: 50
  similar: 20
  hub: 12000
  trust: real # or shuffled, or removed
  seed: 0

# From here on, null means the preset of the chosen model. metrics/resolved.json has the values.
model:
  name: sr-bs # or any model of docs/models.md, or module:Class
  d:
  dropout:
  rated:
  related:
  init_scale:
  self_loops:
  paths:
  ablation:
  pooling:
  folds:
  sweeps:
  axes:
  coverage:
  without:
  graph_attention:
  layers:
  further:
  strength:
  sequence:
  penalty:
  trust_weight:
  own_share:
  choice_weight:
  negatives:
  loss:
  walks:
  walk_length:
  kept:
  tolerance:
  rank:
  hinge_weight:
  pretraining:
  neighbors:
  shrinkage:
  unobserved_weight:

train:
  objective:
  metric:
  seed: 0
  epochs:
  patience:
  batch_size:
  lr:
  weight_decay:
  average:
  device: auto
  attention: auto
  workers: 1

recommend:
  n: 10
  shortlist:

evaluate:
  k: 20
