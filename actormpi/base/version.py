"""The release. Ranks of different releases refuse each other."""

VERSION = "0.2.0"
