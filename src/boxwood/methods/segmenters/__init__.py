"""Methods of semantic segmentation."""
