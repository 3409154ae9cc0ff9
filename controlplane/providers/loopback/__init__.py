"""What `local` and `sim` share: nodes that are directories and process trees on this machine.

A call first writes what it intends into the attempt's record, then makes the nodes agree with it. So a call that was
killed halfway is finished by the next one, and the directories are the whole inventory.

    provider     the protocol's calls, less the choice of what to offer and to whom to give it
    fleet        makes the nodes agree with their record
    records      an attempt's directory and record
    agents       starts, restarts and ends a node's processes
    environment  a node's Python and variables
    docker       whether it can run a task's image
    host         what this machine can hold
    disk         locks, and files that survive a kill

Only `provider` imports the protocol, and so pydantic: the sim's commands and timers start quickly without it.
"""
