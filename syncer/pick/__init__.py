"""Plans picks and reverts, with the commits that they need in order to apply and to compile."""
