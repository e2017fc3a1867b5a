"""Says how today's signatures would break a program that was written against frozen ones."""

from released.contract import REQUIRED

_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(frozen, now):
    for name, bases in frozen["api"]["bases"].items():
        yield from (f"{name} is no {base}" for base in bases if base not in now["api"]["bases"].get(name, ()))
    for old, new, compare in (
        (frozen["api"]["calls"], now["api"]["calls"], _of_call),
        (frozen["commands"], now["commands"], _of_command),
        (frozen["queries"], now["queries"], _of_query),
    ):
        for name, was in old.items():
            yield from (f"{name}: {text}" for text in (compare(was, new[name]) if name in new else ["gone"]))


def _of_call(old, new):
    by_name = {parameter["name"]: parameter for parameter in new}
    for position, was in enumerate(old):
        now = by_name.pop(was["name"], None)
        if now is None:
            yield f"{was['name']} is gone"
        elif was["default"] not in (REQUIRED, now["default"]):
            yield f"{was['name']} has another default"
        elif now["kind"] not in (was["kind"], "POSITIONAL_OR_KEYWORD") or (
            was["kind"] in _BY_POSITION and new.index(now) != position
        ):
            yield f"{was['name']} has moved"
    for name, added in by_name.items():
        if added["default"] == REQUIRED and not added["kind"].startswith("VAR"):
            yield f"{name} is new and required"


def _of_command(old, new):
    was, now = ({**own["options"], **dict(enumerate(own["arguments"]))} for own in (old, new))
    for key, flag in was.items():
        if key not in now:
            yield f"{key} is gone"
        elif any(flag[field] != now[key][field] for field in ("default", "switch")):
            yield f"{key} has another default"
        elif (
            now[key]["required"] > flag["required"]
            or now[key]["many"] < flag["many"]
            or (now[key]["choices"] and not (flag["choices"] and set(flag["choices"]) <= set(now[key]["choices"])))
        ):
            yield f"{key} takes less"
    yield from (f"{key} is new and required" for key, flag in now.items() if key not in was and flag["required"])


def _of_query(old, new):
    for name, default in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif default not in (REQUIRED, new[name]):
            yield f"{name} has another default"
    yield from (f"{name} is new and required" for name in new.keys() - old.keys() if new[name] == REQUIRED)
