"""Finding the images of a collection that show the same thing as a query."""
