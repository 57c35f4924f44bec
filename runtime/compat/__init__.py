"""All use of the private interfaces of torch and Triton."""
