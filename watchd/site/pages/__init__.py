"""The static site. Each module makes the files of one kind of page, as (name, bytes); none writes them."""
