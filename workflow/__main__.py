"""`python -m oofstack`."""

from oofstack.cli import main

main()
