"""Tools that study a strategy: whether it is right, where its time goes, and which is best."""
