"""A stand-in for Samsung Cloud Platform's Open API. It shares no code with the provider."""
