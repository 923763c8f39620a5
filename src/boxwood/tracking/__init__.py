"""Multi-object tracking, and counting tracks across lines and zones."""
