"""What the person on call needs: one judge of health, and the actions that rest on it."""
