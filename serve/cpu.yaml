# For `serve run` or `serve deploy` on a CPU cluster. Change the bucket and the Milvus address, and
# delete the block of any model that you do not have. docs/service.md lists the settings.
#
# Every node needs ARTAUTH_API_KEYS and ARTAUTH_MILVUS_TOKEN in its environment, from your secret
# store. Keep them out of this file: Ray's dashboard shows it.
http_options:
  host: 0.0.0.0  # Put a proxy that ends TLS in front.
  port: 8000
  request_timeout_s: 900

applications:
  - name: artauth
    import_path: artauth.service.app:build
    args:
      gateways: 2
      artists:
        model: s3://my-bucket/artauth/models/artists
        min_replicas: 1
        max_replicas: 16
        threads: 4
      tiles:
        model: s3://my-bucket/artauth/models/tiles
        min_replicas: 0
        max_replicas: 8
        target_requests: 2
        threads: 4
      craquelure:
        registry: s3://my-bucket/artauth/registry
        milvus: http://milvus:19530
        min_replicas: 1
        max_replicas: 8
        target_requests: 4
        threads: 4
        index:
          max_replicas: 8
          target_requests: 4
