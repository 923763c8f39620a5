"""Classical learners: boosted trees, linear models, MLPs, k-NN, k-means and calibration."""
