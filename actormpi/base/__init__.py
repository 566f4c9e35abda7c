"""Values, errors, settings and the calls into libc. Imports nothing else of actormpi."""
