"""All use of the private and experimental interfaces of torch and Triton."""
