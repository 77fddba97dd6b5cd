"""The HTTP service on Ray Serve: its deployments, gateway, web page and client."""
