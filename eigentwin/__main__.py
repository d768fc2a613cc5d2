"""`python -m eigentwin` is the `eigentwin` command."""

from eigentwin.cli import main

main()
