"""pygame drawing, apart from the dynamics."""
