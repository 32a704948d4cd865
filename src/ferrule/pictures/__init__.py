"""Maps of rows in two dimensions, as image files and as a web page."""
