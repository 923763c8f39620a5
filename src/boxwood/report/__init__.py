"""Self-contained HTML pages: one frame, and a module and a template for each report."""
