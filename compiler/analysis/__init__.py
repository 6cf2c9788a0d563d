"""What is known of a network on its data: bounds, ranges, sensitivity and error."""
