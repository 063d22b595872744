"""All that is known of earlier releases' private names. Nothing else may mention them."""
