"""The buckets of a cluster's jobs. docs/buckets.md has the rules.

    asking      reads a task's buckets, in the API, and lists them with the cluster in the commit that queues the job
    readying    makes and fills named storage and tries each bucket, before any machine is rented
    grants      answers nodes from the table, and has a worker make or renew what is missing
    named       who holds named storage, and its deletion

No handler calls a store. What the API wants done there is a letter, and `COURIERS` in `letters` sends those.
"""
