apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]

patches:
  # The GPU group is the CPU group with a GPU in each pod. A job that starts with one asks for more.
  - target: {kind: RayCluster}
    patch: |
      - {op: copy, from: /spec/workerGroupSpecs/0, path: /spec/workerGroupSpecs/-}
      - {op: replace, path: /spec/workerGroupSpecs/0/replicas, value: 0}
      - {op: replace, path: /spec/workerGroupSpecs/0/minReplicas, value: 0}
      - {op: replace, path: /spec/workerGroupSpecs/1/groupName, value: gpu}
      - {op: replace, path: /spec/workerGroupSpecs/1/maxReplicas, value: 16}
      - op: add
        path: /spec/workerGroupSpecs/1/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      - op: replace
        path: /spec/workerGroupSpecs/1/template/spec/containers/0/resources
        value:
          requests: {cpu: "7", memory: 28Gi, ephemeral-storage: 40Gi}
          limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
  - target: {kind: RayJob, name: train-artists}
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: python -m artauth train artists $ARTAUTH_BUCKET/paintings --gpu --workers 4 --out $ARTAUTH_BUCKET/artauth/models/artists-1

replacements:
  - source: {kind: ConfigMap, name: serve, fieldPath: data.gpu}
    targets:
      - select: {kind: RayService}
        fieldPaths: [spec.serveConfigV2]
  - source: {kind: RayCluster, fieldPath: spec.workerGroupSpecs}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec.workerGroupSpecs]
      - select: {kind: RayService}
        fieldPaths: [spec.rayClusterConfig.workerGroupSpecs]
