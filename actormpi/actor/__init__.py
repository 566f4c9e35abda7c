"""One rank: matching, send protocols, credits and failure state. No I/O happens here."""
