"""Start ranks as processes, and watch over them."""
