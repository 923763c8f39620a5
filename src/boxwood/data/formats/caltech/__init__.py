"""The Caltech pedestrian benchmark: its label files, and its rules on who counts."""
