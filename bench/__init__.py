"""Times Adjoin against its peers. Run `python -m bench --help`."""
