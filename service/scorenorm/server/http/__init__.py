"""HTTP infrastructure that all features share: protocol, middleware, routing, errors and OpenAPI."""
