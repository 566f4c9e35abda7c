# Compiled; it exports no C names.
