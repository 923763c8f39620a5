"""Finding the pictures of a collection that show the same thing as a query."""
