"""Buckets on a node: copied to it, or mounted with rclone.

A mount belongs to the node and not to a job. Its destination is a link to a mount point in the node's own directories,
so whatever removes or replaces the destination never reaches into the bucket. All that is known of a mount is on disk,
where the runs' threads, the keeper, a later agent and the other nodes of a shared machine find it.

    provide      before a job's `setup`: its copies and mounts, and those of earlier jobs
    flush        after its last script: the wait for what it wrote
    torn         files that an interrupted job had not finished
    keeper       the thread that minds the mounts
    tender       for each: renews its credentials, holds it when they run out, and mounts it again

    grants       asks the control plane how to reach a bucket
    lease        a grant on disk, in the form that rclone reads
    copies       COPY, by way of `web` for a URL and `hub` for Hugging Face
    mount        one mount's directory, and the list of them
    daemon       starts and stops its rclone, with the flags of `options`
    cache        which of its files are not yet uploaded
    journal      what its rclone's log says of uploads and renames
    strays       moves what a renamed directory has left behind
    tools        finds or installs rclone and FUSE; `release` is the pinned rclone
    commands     runs a program to its end
    open_files   what processes have open
    mountpoints  the system's table of mounts; providers use it too
"""
