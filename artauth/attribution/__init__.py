"""Artist attribution: inference, training and evaluation."""
