"""What ties Skyless to other systems: webhooks in, commit statuses and notifications out."""
