"""What is done with usage records, traces and events: reports, searches, APEL's messages, and their deletion."""
