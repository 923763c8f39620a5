"""The heads of detection networks. A head that only one paper's method uses is in its file."""
