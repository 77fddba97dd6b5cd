"""`python -m artauth` is the `artauth` command."""

from artauth.cli.main import main

main()
