"""What ties Skyless to other systems: webhooks in, commit statuses and notifications out.

A *delivery* is one thing that set a trigger off. The API only records it (`intake`), with what `filters` make of it,
and rouses the trigger. The trigger's one step (`steps`) then takes each delivery through three lists:

    inbox     `sorting` asks the forge what the payload left open, and `ordering` says which deliveries are outdated
    waiting   `starting` makes a managed job from the trigger's `recipes`, when there is room
    running   `watching` hears of the job's start and end, and keeps its time limit

Each of those commits through a `desk.Desk`, which also puts the commit's status in the outbox. `post` sends what is
there: `statuses` and `notifications`. All that differs between senders is in `sources`, and between APIs in `forges`.
"""
