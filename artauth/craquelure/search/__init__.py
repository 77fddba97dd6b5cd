"""`artauth search`: find the enrolled pictures that a photograph shows, with or without cracks."""
