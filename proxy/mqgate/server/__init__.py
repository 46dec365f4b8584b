"""The running proxy.

The supervisor accepts clients, checks their addresses and the limits, and hands each to a worker. A
worker logs its clients in and relays their traffic. With one worker both are in one process.
"""
