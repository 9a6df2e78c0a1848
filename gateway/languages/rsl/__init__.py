"""The Resource Specification Language: text -> tree -> job request.

The server runs this code, as the gateway's account. The client and the commands run it too, as the user.
"""
