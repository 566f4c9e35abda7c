"""Buffered sends: where a pool is attached, what it is charged, and where its bytes lie."""
