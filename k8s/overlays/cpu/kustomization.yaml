apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

replacements:
  - source: {kind: ConfigMap, name: serve, fieldPath: data.cpu}
    targets:
      - select: {kind: RayService}
        fieldPaths: [spec.serveConfigV2]

patches:
  - target: {kind: RayJob, name: train-artists}
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: python -m artauth train artists $ARTAUTH_BUCKET/paintings --recipe probe --out $ARTAUTH_BUCKET/artauth/models/artists-1
