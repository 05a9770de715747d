"""`python -m solrroute`."""

from solrroute.cli import main

main()
