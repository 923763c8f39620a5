"""Train an object detector from your own pictures, on a CPU, in minutes."""
