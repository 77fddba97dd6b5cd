# Each batch command's entry point and runtime environment. submit.py substitutes the bucket.
# Set credentials in the nodes' environment, because Ray's dashboard displays these values.
survey:
  entrypoint: python -m artauth survey $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/survey
  runtime_env: &environment
    env_vars:
      HF_HUB_DISABLE_TELEMETRY: "1"
      ORT_DISABLE_TELEMETRY: "1"
similarity:
  entrypoint: python -m artauth similarity $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/similarity
  runtime_env: *environment
tile:
  entrypoint: python -m artauth tile $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/tiles
  runtime_env: *environment
train-tiles:  # To override --target, pass it after `--`.
  entrypoint: python -m artauth train tiles $ARTAUTH_BUCKET/paintings --target Rembrandt --out $ARTAUTH_BUCKET/artauth/models/tiles-1
  runtime_env: *environment
map:
  entrypoint: python -m artauth map $ARTAUTH_BUCKET/artauth/models/tiles-1 $ARTAUTH_BUCKET/questions --out $ARTAUTH_BUCKET/artauth/maps
  runtime_env: *environment
train-artists:
  entrypoint: python -m artauth train artists $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/models/artists-1
  runtime_env: *environment
evaluate:
  entrypoint: python -m artauth evaluate $ARTAUTH_BUCKET/artauth/models/artists-1 $ARTAUTH_BUCKET/test --out $ARTAUTH_BUCKET/artauth/evaluation
  runtime_env: *environment
attribute:
  entrypoint: python -m artauth attribute $ARTAUTH_BUCKET/artauth/models/artists-1 $ARTAUTH_BUCKET/questions --out $ARTAUTH_BUCKET/artauth/attributions
  runtime_env: *environment
train-cracks:
  entrypoint: python -m artauth train cracks $ARTAUTH_BUCKET/close-ups --out $ARTAUTH_BUCKET/artauth/models/cracks-1
  runtime_env: *environment
cracks:
  entrypoint: python -m artauth cracks $ARTAUTH_BUCKET/close-ups --out $ARTAUTH_BUCKET/artauth/cracks
  runtime_env: *environment
fingerprint:
  entrypoint: python -m artauth fingerprint $ARTAUTH_BUCKET/close-ups --registry $ARTAUTH_BUCKET/artauth/registry
  runtime_env: *environment
reindex:
  entrypoint: python -m artauth registry reindex --registry $ARTAUTH_BUCKET/artauth/registry
  runtime_env: *environment
authenticate:  # To override --artist, pass it after `--`.
  entrypoint: python -m artauth authenticate $ARTAUTH_BUCKET/artauth/models/artists-1 $ARTAUTH_BUCKET/questions --artist Rembrandt --json
  runtime_env: *environment
search:
  entrypoint: python -m artauth search $ARTAUTH_BUCKET/questions --registry $ARTAUTH_BUCKET/artauth/registry --json
  runtime_env: *environment
verify:
  entrypoint: python -m artauth verify $ARTAUTH_BUCKET/returned --registry $ARTAUTH_BUCKET/artauth/registry --out $ARTAUTH_BUCKET/artauth/shipment
  runtime_env: *environment
registry-check:
  entrypoint: python -m artauth registry check --registry $ARTAUTH_BUCKET/artauth/registry
  runtime_env: *environment
