"""Cameras that run unattended: the site file, the supervisor, the event store and delivery."""
