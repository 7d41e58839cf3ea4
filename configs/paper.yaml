# The MoGround paper's whole protocol. It repeats this for seeds 0 to 3 on each backbone:
#   make train-vector MODEL=qwen2.5-vl-3b OUT=checkpoints/paper-0 ARGS="--config configs/paper.yaml --seed 0"
# The recipe brings its own settings. The release lacks the paper's adversarial captions: write them with
#   mogr pool adversarial --data moground --out my-moground
# and add DATA=my-moground, or else the true captions are shown in their place.
recipe: paper
data: moground  # Trains on Base; chooses w on Base's val and Retrieved's dev; reports on the rest and on Human.
capability: [mmstar, mmbench, seed-bench, scienceqa-img]
capability_order: paper  # Rows 1-400 choose w, and rows 401-800 are reported.
capability_rows: 400
