# A job for each batch command, suspended until you start it. kustomization.yaml adds what they share.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: survey}
spec:
  entrypoint: python -m artauth survey $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/survey
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: similarity}
spec:
  entrypoint: python -m artauth similarity $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/similarity
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: tile}
spec:
  entrypoint: python -m artauth tile $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/tiles
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: train-tiles}
spec:
  entrypoint: python -m artauth train tiles $ARTAUTH_BUCKET/paintings --target Rembrandt --out $ARTAUTH_BUCKET/artauth/models/tiles-1
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: map}
spec:
  entrypoint: python -m artauth map $ARTAUTH_BUCKET/artauth/models/tiles-1 $ARTAUTH_BUCKET/questions --out $ARTAUTH_BUCKET/artauth/maps
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: train-artists}
spec:
  entrypoint: python -m artauth train artists $ARTAUTH_BUCKET/paintings --out $ARTAUTH_BUCKET/artauth/models/artists-1
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: evaluate}
spec:
  entrypoint: python -m artauth evaluate $ARTAUTH_BUCKET/artauth/models/artists-1 $ARTAUTH_BUCKET/test --out $ARTAUTH_BUCKET/artauth/evaluation
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: attribute}
spec:
  entrypoint: python -m artauth attribute $ARTAUTH_BUCKET/artauth/models/artists-1 $ARTAUTH_BUCKET/questions --out $ARTAUTH_BUCKET/artauth/attributions
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: train-cracks}
spec:
  entrypoint: python -m artauth train cracks $ARTAUTH_BUCKET/close-ups --out $ARTAUTH_BUCKET/artauth/models/cracks-1
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: cracks}
spec:
  entrypoint: python -m artauth cracks $ARTAUTH_BUCKET/close-ups --out $ARTAUTH_BUCKET/artauth/cracks
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: fingerprint}
spec:
  entrypoint: python -m artauth fingerprint $ARTAUTH_BUCKET/close-ups --registry $ARTAUTH_BUCKET/artauth/registry
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: reindex}
spec:
  entrypoint: python -m artauth registry reindex --registry $ARTAUTH_BUCKET/artauth/registry
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: authenticate, labels: {exit-status: verdict}}
spec:
  entrypoint: python -m artauth authenticate $ARTAUTH_BUCKET/artauth/models/artists-1 $ARTAUTH_BUCKET/questions --artist Rembrandt --json
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: search}
spec:
  entrypoint: python -m artauth search $ARTAUTH_BUCKET/questions --registry $ARTAUTH_BUCKET/artauth/registry --json
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: verify, labels: {exit-status: verdict}}
spec:
  entrypoint: python -m artauth verify $ARTAUTH_BUCKET/returned --registry $ARTAUTH_BUCKET/artauth/registry --out $ARTAUTH_BUCKET/artauth/shipment
---
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: registry-check, labels: {exit-status: verdict}}
spec:
  entrypoint: python -m artauth registry check --registry $ARTAUTH_BUCKET/artauth/registry
