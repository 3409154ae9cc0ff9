"""Object stores. `protocol` says what each can do, and `opening` finds a bucket's store and credentials.

Each store's module has the two functions that `protocol.Store` describes, and is imported only when it is used.
"""
