apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: artauth

# The two things to edit: the image built from cluster/Dockerfile, and the bucket.
images:
  - name: artauth
    newName: registry.example.org/artauth
    newTag: 0.1.0
configMapGenerator:
  - name: artauth
    options: {disableNameSuffixHash: true}
    literals:
      - ARTAUTH_BUCKET=s3://my-bucket
      - ARTAUTH_MILVUS=http://milvus:19530
      - ARTAUTH_SIGNING_KEY=/etc/artauth/signing-key.pem

resources:
  - cluster.yaml
  - jobs.yaml
  - service.yaml
  - milvus.yaml
  - network.yaml
  - ../../serve

replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
      - select: {kind: RayService}
        fieldPaths: [spec.rayClusterConfig]
        options: {create: true}

patches:
  - target: {kind: RayJob}
    patch: |
      apiVersion: ray.io/v1
      kind: RayJob
      metadata: {name: each}
      spec:
        suspend: true
        submissionMode: HTTPMode  # So that it is the head's shell that expands $ARTAUTH_BUCKET.
        backoffLimit: 3  # A retry gets a new cluster, and resumes from the bucket.
        activeDeadlineSeconds: 172800
        shutdownAfterJobFinishes: true
        ttlSecondsAfterFinished: 300
  # These exit non-zero to report a verdict, which a retry would only repeat.
  - target: {kind: RayJob, labelSelector: exit-status=verdict}
    patch: |
      - {op: replace, path: /spec/backoffLimit, value: 0}
