"""The HTTP server: routes, authentication, TLS and the dashboard."""
