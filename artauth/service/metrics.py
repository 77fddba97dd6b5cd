"""The gateway's Prometheus metrics."""

import uuid

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class GatewayMetrics:
    """Requests, results and load. A scrape may reach any gateway, so each has a label."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._gateway_id = uuid.uuid4().hex[:8]
        self._request_counter = Counter(
            "artauth_requests",
            "Responses sent.",
            ["gateway", "route", "status"],
            registry=self.registry,
        )
        self._latency_histogram = Histogram(
            "artauth_request_seconds",
            "Seconds until the response is sent.",
            ["gateway", "route"],
            registry=self.registry,
        )
        self._result_counter = Counter(
            "artauth_results",
            "Results, by the model's checksum and the outcome, such as a verdict or unknown.",
            ["gateway", "route", "model", "outcome"],
            registry=self.registry,
        )
        self.requests_in_progress = Gauge(
            "artauth_requests_in_progress",
            "Requests admitted and not yet finished.",
            ["gateway"],
            registry=self.registry,
        ).labels(self._gateway_id)

    def record_response(self, route_name: str, status: int, latency_seconds: float) -> None:
        self._request_counter.labels(self._gateway_id, route_name, status).inc()
        self._latency_histogram.labels(self._gateway_id, route_name).observe(latency_seconds)

    def record_result(self, route_name: str, model_checksum: str, outcome: str) -> None:
        self._result_counter.labels(self._gateway_id, route_name, model_checksum, outcome).inc()
