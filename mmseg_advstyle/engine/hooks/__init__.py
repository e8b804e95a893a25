"""Runner hooks that every task uses."""
