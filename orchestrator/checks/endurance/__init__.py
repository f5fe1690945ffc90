"""What happens under lasting load: storage beside it, a soak, and a part taken away."""
