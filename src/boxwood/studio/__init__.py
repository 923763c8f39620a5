"""The studio: a web application for labelling. It parses requests, and calls the api."""
