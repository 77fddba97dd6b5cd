"""Check a returned shipment against a registry, and print condition reports."""
