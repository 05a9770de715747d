"""Where to send, whether to resend and how long to wait. Only the drivers do I/O."""
