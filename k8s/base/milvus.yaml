# One pod, with embedded etcd and local storage. The registry's files can always rebuild what it holds.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: milvus
spec:
  serviceName: milvus
  selector: {matchLabels: {app: milvus}}
  template:
    metadata: {labels: {app: milvus}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: milvus
          image: milvusdb/milvus:v3.0.5
          args: [milvus, run, standalone]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: DEPLOY_MODE, value: STANDALONE}
            - {name: ETCD_USE_EMBED, value: "true"}
            - {name: ETCD_DATA_DIR, value: /var/lib/milvus/etcd}
            - {name: ETCD_CONFIG_PATH, value: /etc/milvus-etcd/etcd.yaml}
            - {name: COMMON_STORAGETYPE, value: local}
            - {name: COMMON_SECURITY_AUTHORIZATIONENABLED, value: "true"}
            - name: COMMON_SECURITY_DEFAULTROOTPASSWORD  # Read only while the volume is empty.
              valueFrom: {secretKeyRef: {name: artauth, key: milvus-password}}
          ports:
            - {name: grpc, containerPort: 19530}
            - {name: health, containerPort: 9091}
          startupProbe:
            httpGet: &health {path: /healthz, port: health}
            failureThreshold: 60
          readinessProbe: {httpGet: *health}
          livenessProbe: {httpGet: *health, periodSeconds: 30, timeoutSeconds: 20}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {cpu: "8", memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/milvus}
            - {name: etcd-config, mountPath: /etc/milvus-etcd, readOnly: true}
      volumes:
        - {name: etcd-config, configMap: {name: milvus-etcd}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 100Gi}}
---
# By default the embedded etcd keeps all history, and stops accepting writes at 2 GiB.
apiVersion: v1
kind: ConfigMap
metadata:
  name: milvus-etcd
data:
  etcd.yaml: |
    auto-compaction-mode: revision
    auto-compaction-retention: "1000"
    quota-backend-bytes: 4294967296
---
apiVersion: v1
kind: Service
metadata:
  name: milvus
spec:
  selector: {app: milvus}
  ports:
    - {name: grpc, port: 19530}
