"""Cuts each user's clicks into sessions, at pauses of over 30 minutes. Clicks come by user, in order of time."""

import json
import sys
from datetime import datetime, timedelta

PAUSE = timedelta(minutes=30)


def give(clicks: list[dict[str, str]]) -> None:
    print(json.dumps({"user": clicks[0]["user"], "started": clicks[0]["ts"], "pages": [click["page"] for click in clicks]}))
    print("reporter:counter:clicks,SESSIONS,1", file=sys.stderr)


def continues(last: dict[str, str], click: dict[str, str]) -> bool:
    return click["user"] == last["user"] and datetime.fromisoformat(click["ts"]) - datetime.fromisoformat(last["ts"]) <= PAUSE


session: list[dict[str, str]] = []
for click in map(json.loads, sys.stdin):
    if session and not continues(session[-1], click):
        give(session)
        session = []
    session.append(click)
if session:
    give(session)
