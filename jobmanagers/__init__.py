"""How a job runs: its description and states, and the back ends that run it.

Job managers run in an agent, as the job's account. The server uses only the `Backend` objects.
"""
