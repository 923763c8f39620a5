"""The jobs that users ask for, put together from the layers beneath."""
