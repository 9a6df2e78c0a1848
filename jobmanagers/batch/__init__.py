"""What every batch system needs: submitting once, retrying, comparing with the queue, and declaring jobs lost."""
