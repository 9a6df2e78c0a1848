"""The jobs, as both front ends use them: their records, their store and their life cycle."""
