"""The HTTP server. It parses requests, calls the api, and answers in JSON."""
