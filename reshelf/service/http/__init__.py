"""HTTP request handling: authentication, body limits, routes and the OpenAPI document."""
