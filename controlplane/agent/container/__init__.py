"""Runs a node's scripts in one Docker container, which lasts as long as the node. The agent stays outside it.

The image needs `sh` and the usual small tools, and nothing of ours. Files, buckets and volumes are put in place on the
machine as for any job, and the container is shown them.

    wanted      what the control plane has said of the container
    engine      finds Docker, and stops and removes a node's container; providers use it too
    provision   Docker itself, on a cloud machine that lacks it
    steps       a slow command that belongs to a run, and ends with it
    pulling     the image
    login       to its registry
    layout      the container's folders, and what it is created with
    keeping     creates the container, starts it, and makes it anew when its layout must change
    paths       shows files, buckets and volumes where the task expects them
    readiness   what a job needs of all that before its first script
    launcher    the command line of a script
    relay       stands in for the script on the machine: its variables go in, and its output and exit code come out
    tree        the processes inside, as `processes.Tree` has those outside
    leaving     its end, when the agent ends its own node

The relay imports this file, so it imports nothing.
"""
