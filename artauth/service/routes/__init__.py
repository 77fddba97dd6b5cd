"""The HTTP API. A route's `name` gives its OpenAPI operation id and its Prometheus label."""
