"""The core that both doors lead to: the job record, its store and its life cycle."""
