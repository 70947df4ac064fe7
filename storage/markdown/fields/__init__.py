"""The readers of front matter fields, one for each format. `front_matter` chooses among them."""
