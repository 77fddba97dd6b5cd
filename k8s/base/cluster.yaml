# An autoscaling cluster for `ray job submit`. Each RayJob, and the RayService, gets a copy of its spec.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: artauth-cluster  # KubeRay stores the token in a Secret of this name.
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        serviceAccountName: artauth-head
        restartPolicy: Never
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        volumes: &volumes
          - name: signing-key
            secret: {secretName: artauth-signing-key, defaultMode: 0440}
        containers:  # KubeRay adds the liveness and readiness probes of Ray and of Serve's proxy.
          - name: ray
            image: artauth
            securityContext: &unprivileged
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            envFrom: &settings
              - configMapRef: {name: artauth}
              - secretRef: {name: artauth-storage, optional: true}
            env: &secrets
              - name: ARTAUTH_API_KEYS
                valueFrom: {secretKeyRef: {name: artauth, key: api-keys}}
              - name: MILVUS_PASSWORD
                valueFrom: {secretKeyRef: {name: artauth, key: milvus-password}}
              - name: ARTAUTH_MILVUS_TOKEN
                value: root:$(MILVUS_PASSWORD)
            volumeMounts: &mounts
              - {name: signing-key, mountPath: /etc/artauth, readOnly: true}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: serve, containerPort: 8000}
            startupProbe:
              tcpSocket: {port: 6379}
              periodSeconds: 5
              failureThreshold: 60
            resources:  # A job's driver runs here.
              requests: {cpu: "4", memory: 32Gi}
              limits: {cpu: "4", memory: 32Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 100
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: artauth-worker
          restartPolicy: Never
          securityContext: *user
          volumes: *volumes
          containers:
            - name: ray
              image: artauth
              securityContext: *unprivileged
              envFrom: *settings
              env: *secrets
              volumeMounts: *mounts
              ports:
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "15", memory: 48Gi, ephemeral-storage: 40Gi}
                limits: {cpu: "15", memory: 48Gi}
---
# Bind both to a cloud identity that may use the bucket, or create the secret artauth-storage.
# KubeRay lets the head's change pods, which the workers that decode uploads must not.
apiVersion: v1
kind: ServiceAccount
metadata: {name: artauth-head}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: artauth-worker}
