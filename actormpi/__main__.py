"""`python -m actormpi` is the `actormpi` command."""

from actormpi.launcher.cli import main

main()
