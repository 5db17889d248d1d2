"""Where things stand in the text of a file, for editors."""
