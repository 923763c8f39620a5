"""Training several methods on the same splits, and recommending one."""
