"""The streaming pipeline: source, parallel prediction, ordered stages, sinks."""
