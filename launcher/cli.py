"""The `actormpi` command."""

import sys

from actormpi.base.errors import MPIError

from .options import describe_job, parse_arguments


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    options = parse_arguments(sys.argv[1:])
    try:
        # Each command imports its own modules: a job should not wait for those of the others.
        if options.command == "run":
            from .foreground import run_in_foreground

            sys.exit(run_in_foreground(describe_job(options), options.tag_output, options.trace))
        elif options.command == "inspect":
            from .inspection import inspect_jobs

            print(inspect_jobs(options.pid))
        else:
            from .info import describe_machine

            print(describe_machine())
    except MPIError as error:
        print(f"actormpi: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
