"""The public functions, one file for each. `import boxwood` gives them."""
