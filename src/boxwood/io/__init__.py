"""Reading images and video, drawing, and writing files safely."""
