"""The settings of the anomaly methods. Each extends `AnomalySettings`."""
