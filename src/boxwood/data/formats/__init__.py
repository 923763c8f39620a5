"""Label formats and files of results. Only this package converts between box conventions."""
