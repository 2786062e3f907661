"""Response types, a module for each feature. They type the client and generate the OpenAPI schemas."""
