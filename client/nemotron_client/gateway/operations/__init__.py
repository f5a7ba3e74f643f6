"""What an operator needs of a gateway: health checks, metrics, a record of its calls, and TLS."""
