# For `serve run` or `serve deploy` on a GPU cluster. Keep the block of each model that you
# have. docs/service.md lists the settings.
#
# Every node needs ARTAUTH_BUCKET, ARTAUTH_API_KEYS, ARTAUTH_MILVUS_TOKEN and ARTAUTH_SIGNING_KEY
# in its environment.
# Keep secrets out of this file: Ray's dashboard shows it.
http_options:
  host: 0.0.0.0  # Put a proxy that terminates TLS in front.
  port: 8000
  request_timeout_s: 900

applications:
  - name: artauth
    import_path: artauth.service.app:build
    args:
      gateways: 2
      jobs: $ARTAUTH_BUCKET/artauth/jobs
      artists:
        model: $ARTAUTH_BUCKET/artauth/models/artists-1
        min_replicas: 1
        max_replicas: 16
        threads: 4
        gpus: 0.5
        cpus: 3
        target_requests: 32
      # tiles:
      #   model: $ARTAUTH_BUCKET/artauth/models/tiles-1
      #   min_replicas: 0
      #   max_replicas: 8
      #   target_requests: 2
      #   threads: 4
      #   gpus: 0.25
      #   cpus: 1.5
      craquelure:
        registry: $ARTAUTH_BUCKET/artauth/registry
        milvus: http://milvus:19530
        min_replicas: 1
        max_replicas: 8
        target_requests: 4
        threads: 4
        gpus: 0.25
        cpus: 1.5
        index:
          max_replicas: 8
          target_requests: 4
