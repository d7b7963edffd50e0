"""What happens at a client around the method's reply, a file a concern. Each file has the server's side of it too."""
