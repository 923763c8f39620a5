from typing import Annotated

from typer import Argument

from boxwood.cli import options
from boxwood.cli.terminal import say, say_json, say_table


def methods(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The method to explain.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the methods, or one method's settings and defaults."""
    from boxwood.catalog import METHODS, method_named
    from boxwood.settings import describe, values_of

    if name is None:
        rows = [
            {"name": m.name, "task": m.task, "extra": m.extra or "", "summary": m.summary}
            for m in METHODS.values()
        ]
        if as_json:
            say_json(rows)
        else:
            say_table(
                ["method", "task", "needs", "what it is"],
                (list(row.values()) for row in rows),
                left=4,
            )
        return

    method = method_named(name)
    meanings, at_load = describe(method.defaults), method.defaults.AT_LOAD
    settings = {
        key: {"default": value, "at_load": key in at_load, "meaning": meanings[key]}
        for key, value in values_of(method.defaults).items()
    }
    if as_json:
        say_json({"name": method.name, "summary": method.summary, "settings": settings})
        return
    say(f"{method.name}: {method.summary}\n")
    lines = [
        (
            key + " *" * one["at_load"],
            "-" if one["default"] is None else one["default"],
            one["meaning"],
        )
        for key, one in settings.items()
    ]
    say_table(["setting", "default", "meaning"], lines, left=3)
    say("\nChange one with --set KEY=VALUE. Those marked * can also change on a trained model.")
