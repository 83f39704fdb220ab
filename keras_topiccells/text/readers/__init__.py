"""The file formats and data frames that `text.files` reads."""
