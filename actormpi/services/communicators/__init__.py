"""Make communicators, and recover from the death of their ranks."""
