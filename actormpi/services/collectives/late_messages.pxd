# Nothing here is called from C. It is compiled for the constants that it imports.
