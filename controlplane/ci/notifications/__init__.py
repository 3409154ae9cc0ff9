"""Telling Slack, or someone's webhook, of events.

    clusters.notices   posts one letter for an event, in the event's own commit
    sending            turns that into a letter for each channel, so that each backs off by itself
    webhook, slack     word a notice, call, and judge the answer
    channels           what users do: create, list, test and delete

A channel's letters are also its history.
"""
