"""`.spk` files: their schema, their migrations, and saving and loading them."""
